//! What `coll run` gives each rank, and what it refuses.

mod common;

use common::{assert_fails, coll, script, shell, succeed};

#[test]
fn each_rank_learns_its_rank_and_the_size() {
    let ended = succeed(script("-n 3", "echo $COLL_RANK/$COLL_SIZE"));
    assert_eq!(ended.sorted_lines(), ["0/3", "1/3", "2/3"]);
}

#[test]
fn options_after_the_program_are_the_programs() {
    let ended = succeed(coll("run -n 1 printf %s, -n 5 --label --help"));
    assert_eq!(ended.stdout, "-n,5,--label,--help,");
}

#[test]
fn np_is_read_as_mpirun_reads_it_but_not_among_the_programs_arguments() {
    for options in
        ["-np 2", "--np 2", "-np=2", "--no-bind -np 2 -k", "-kn 2", "--ranks 2", "-n2", "-np 2 --"]
    {
        let ended = succeed(coll(&format!("run {options} echo -np 5 --np")));
        assert_eq!(ended.stdout, "-np 5 --np\n".repeat(2), "{options}");
    }
    let ended = succeed(coll("perf barrier --calls 1 -np 2 --format csv"));
    assert_eq!(ended.stdout.lines().nth(1).unwrap().split(',').nth(2), Some("2"));
}

#[test]
fn a_root_that_the_launcher_overrides_gets_one_warning() {
    for words in ["run -n 3 true", "perf barrier --calls 1 -n 2"] {
        for (root, warnings) in [("localhost:1", 1), ("", 0)] {
            let mut command = coll(words);
            command.env("COLL_ROOT", root);
            let stderr = succeed(command).stderr;
            assert_eq!(stderr.matches(&format!("COLL_ROOT={root} is ignored")).count(), warnings);
        }
    }
}

#[test]
fn standard_input_goes_to_rank_0_alone() {
    let ended = succeed(shell("printf 'a\\nb\\n' | \"$COLL\" run -n 3 --label cat"));
    assert_eq!(ended.stdout, "[0] a\n[0] b\n");
}

#[test]
fn a_program_that_cannot_run_is_reported_once() {
    assert_fails(coll("run -n 4 no-such-program"), 127, &["`no-such-program`: not found"]);
    assert_fails(coll("run -n 4 Cargo.toml"), 127, &["write `./Cargo.toml`"]);
    assert_fails(coll("run -n 4 ./Cargo.toml"), 126, &["not executable"]);
}

#[test]
fn a_number_of_ranks_that_makes_no_sense_is_refused() {
    assert_fails(coll("run -n 0 true"), 2, &["1 or more"]);
    assert_fails(coll("run -n two true"), 2, &["whole number"]);
    assert_fails(coll("run -n 99999999999 true"), 2, &["not 99999999999"]);
}

#[test]
fn a_job_of_128_ranks_fits_in_1024_descriptors() {
    let ended = succeed(shell("ulimit -n 1024; \"$COLL\" run -n 128 echo hello"));
    assert_eq!(ended.stdout, "hello\n".repeat(128));
}

#[test]
fn a_job_of_128_ranks_starts_under_the_soft_limit_of_macos() {
    let ended = succeed(shell("ulimit -S -n 256; \"$COLL\" run -n 128 echo hello"));
    assert_eq!(ended.stdout, "hello\n".repeat(128));
}

#[test]
fn a_job_past_the_descriptor_limit_starts_no_rank_and_names_the_limit() {
    assert_fails(shell("ulimit -n 64; \"$COLL\" run -n 32 echo hello"), 2, &["`ulimit -n`"]);
}

#[cfg(target_os = "linux")]
#[test]
fn ranks_are_bound_apart_unless_told_not_to_be_or_too_many() {
    let processors = |options: &str| -> Vec<Vec<usize>> {
        let ended = succeed(script(options, "grep Cpus_allowed_list /proc/self/status | cut -f2"));
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            first.parse::<usize>().unwrap()..=last.parse().unwrap()
        };
        ended.stdout.lines().map(|line| line.split(',').flat_map(range).collect()).collect()
    };
    let all = processors("-n 1 --no-bind").remove(0);
    let ranks = all.len().min(4);

    let mut shared_out = processors(&format!("-n {ranks}")).concat();
    shared_out.sort_unstable();
    assert_eq!(shared_out, all);
    assert_eq!(processors(&format!("-n {ranks} --no-bind")), vec![all.clone(); ranks]);
    assert!(processors(&format!("-n {}", all.len() + 1)).iter().all(|share| *share == all));
}
