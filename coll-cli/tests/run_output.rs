//! How `coll run` passes on the ranks' output.

mod common;

use common::{Terminal, Turns, finish, script, shell, succeed};

#[test]
fn lines_written_in_pieces_stay_whole() {
    let pieces = "for i in 1 2 3; do printf $COLL_RANK; sleep 0.02; done; echo";
    assert_eq!(succeed(script("-n 3", pieces)).sorted_lines(), ["000", "111", "222"]);
}

#[test]
fn labels_name_the_rank_on_both_streams() {
    let ended = succeed(script("-n 11 --label", "echo out; [ $COLL_RANK != 3 ] || echo err >&2"));
    assert_eq!(ended.sorted_lines()[9..], ["[ 9] out", "[10] out"]);
    assert_eq!(ended.stderr, "[ 3] err\n");
}

#[test]
fn last_lines_without_a_newline_are_kept_apart() {
    assert_eq!(succeed(script("-n 3", "printf end")).stdout, "end\nend\nend");
    let one_file = shell("\"$COLL\" run -n 1 sh -c 'printf end; printf end >&2' 2>&1");
    assert_eq!(succeed(one_file).stdout, "end\nend");
    let failed = finish(script("-n 1", "printf oops >&2; exit 3"));
    assert!(failed.stderr.starts_with("oops\ncoll: rank 0 exited with status 3 ["), "{failed:?}");
    assert!(failed.stderr.ends_with("]\n") && failed.stderr.lines().count() == 2, "{failed:?}");
}

#[test]
fn lines_of_a_megabyte_stay_whole() {
    let long = "for i in 1 2; do head -c 1000000 /dev/zero | tr '\\0' $COLL_RANK; echo; done";
    let expected = ["0", "0", "1", "1", "2", "2"].map(|digit| digit.repeat(1_000_000));
    assert!(succeed(script("-n 3", long)).sorted_lines() == expected);
}

#[cfg(target_os = "linux")]
#[test]
fn a_line_without_end_takes_no_memory() {
    let endless = "head -c 200000000 /dev/zero; grep VmHWM /proc/$PPID/status >&2";
    let mut command = script("-n 1", endless);
    command.stdout(std::process::Stdio::null());
    let peak = succeed(command).stderr;
    let kibibytes: usize = peak.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kibibytes < 50_000, "{peak}");
}

#[test]
fn a_rank_that_waits_in_a_long_line_does_not_block_the_rank_that_it_waits_for() {
    let job = "if [ $COLL_RANK = 0 ]
        then head -c 300000 /dev/zero; say begun; await written
        else await begun; yes | head -n 200000; say written
        fi";
    let ended = succeed(Turns::new().script("-n 2", job));
    assert_eq!(ended.stdout.lines().filter(|&line| line == "y").count(), 200_000);
    assert_eq!(ended.stdout.matches('\0').count(), 300_000);
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let ended = succeed(shell("{ \"$COLL\" run -n 3 yes; echo $? >&2; } | head -n 1"));
    assert_eq!((ended.stdout.as_str(), ended.stderr.as_str()), ("y\n", "141\n"));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_is_lost_is_a_failure() {
    let full = shell("\"$COLL\" run -n 2 echo hello >/dev/full");
    common::assert_fails(full, 1, &["cannot write the output: No space left"]);
}

#[test]
fn a_process_left_behind_with_the_pipes_does_not_hold_the_job_up() {
    let lingering = "(while echo more >&2; do sleep 0.02; done) & printf done";
    assert_eq!(succeed(script("-n 2", lingering)).stdout, "done\ndone");
}

#[test]
fn rank_0_can_prompt_and_read_on_a_terminal() {
    let ask = "[ $COLL_RANK = 1 ] || { printf 'name? '; read name; echo \"hello $name\"; }";
    let mut terminal = Terminal::start(script("-n 2", ask));
    terminal.await_text("name? ", 1);
    terminal.press("Ada\n");
    assert_eq!(terminal.finish(), (Some(0), "name? Ada\r\nhello Ada\r\n".into()));
}
