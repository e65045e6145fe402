//! What `COLL_STATS=1` prints.

use coll::raw::Collective;
use coll::{Operation, Parts};

use super::*;

/// Rank `late` comes to an allreduce a `pause` after all others are in it.
fn arrive_last(team: &mut Team, side: &mut Team, late: usize, pause: Duration) {
    if team.rank() == late {
        side.fan_in(late).unwrap();
        thread::sleep(pause);
        return team.allreduce(&mut [1.0_f64], Sum).unwrap();
    }
    let request = team.start(Operation::allreduce(vec![1.0_f64], Sum)).unwrap();
    side.fan_in(late).unwrap();
    request.wait().unwrap();
}

#[test]
fn one_table_has_every_rank_by_team_collective_and_size() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let mut half = team.subteam(&[team.rank() % 2, team.rank() % 2 + 2]).unwrap();
        barriers(&mut half, 7);
        half.set_name("pair\n\x1b[2J").unwrap();
        for len in [5, 8, 9, 1 << 20] {
            team.bcast(&mut vec![0_u8; len], 1).unwrap();
        }
        assert!(team.bcast(&mut [0_u8], 9).is_err());
        let parts = Parts::packed(&[1, 2, 3, 4]).unwrap();
        team.allgatherv(&mut [0_u32; 10], &parts).unwrap();
        drop(team.time_foreign_call(Collective::Scan, 100));
        team.time_foreign_call(Collective::Scan, 100).unwrap().fail();
    });
    let folder = Folder::passes(4, &mut command);
    let table = folder.table();
    assert_eq!(table[0], "coll: profile of 4 ranks, with sums over all of them");
    line(&table, r#"team "pair\n\u{1b}[2J", 2 teams of 2 ranks"#);
    line(&table, "team \"world\", 4 ranks");
    for row in
        ["barrier 0 B 28 0 B", "bcast 8 B 8 52 B", "bcast 16 B 4 36 B", "bcast 1 MiB 4 4.00 MiB"]
    {
        line(&table, row);
    }
    line(&table, "allgatherv any 4 40 B");
    line(&table, "scan (host) 128 B 4 400 B");
    assert!(!table.iter().any(|it| it.starts_with("bcast 1 B")) && !folder.err().contains('\x1b'));
}

#[test]
fn the_rank_that_is_always_last_is_named_on_one_host_and_on_two() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let mut side = team.duplicate().unwrap();
        (0..10).for_each(|_| arrive_last(&mut team, &mut side, 2, Duration::from_millis(50)));
    });
    for hosts in ["off", "0,0,1"] {
        let table = Folder::passes(3, command.env("COLL_SPLIT_HOSTS", hosts)).table();
        let waiting = line(&table, "allreduce 8 B 30 240 B").rsplit([' ', '%']).nth(1).unwrap();
        assert!(waiting.parse::<u32>().unwrap() >= 25, "{waiting}");
        // It is last in every allreduce, which is half of its calls.
        let share = table.iter().find(|it| it.contains("rank 2: host ")).unwrap().split('%').next();
        assert!(share.unwrap().parse::<u32>().unwrap() >= 50);
        assert_eq!(table.iter().any(|it| it.contains("clocks were aligned")), hosts != "off");
    }
}

#[test]
fn more_teams_than_have_room_are_summed_and_no_call_is_lost() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        (0..5000).for_each(|_| team.duplicate().unwrap().barrier().unwrap());
    });
    let table = Folder::passes(1, &mut command).table();
    let calls = table.iter().filter_map(|it| it.strip_prefix("barrier 0 B ")?.split(' ').next());
    assert_eq!(calls.map(|calls| calls.parse::<u32>().unwrap()).sum::<u32>(), 5000);
    assert!(table.len() < 50);
    line(&table, "all other teams");
}

#[test]
fn a_rank_without_the_setting_is_left_out() {
    let mut command = child(|| {
        let (mut config, rank) = (Config::default(), env::var("COLL_RANK").unwrap());
        config.set("COLL_STATS", if rank == "0" { "0" } else { "1" }).unwrap();
        barriers(&mut config.init().unwrap(), 3);
    });
    let table = Folder::passes(3, &mut command).table();
    line(&table, "barrier 0 B 6 ");
    line(&table, "Nothing could be had from rank 0.");
}
