//! A writer against a reader.

use loom::thread;

use super::memory::ends;

/// Payload that reads as a flag of an even lap, and of an odd one.
const DECOYS: [u32; 2] = [1 << 31 | 99, 99];

#[derive(Clone, Copy)]
struct Race {
    capacity: usize,
    /// Each record's lines.
    lengths: &'static [usize],
    /// How many records have crossed before the race.
    crossed: usize,
    /// How many more wait in the ring then.
    waiting: usize,
    sends: usize,
    looks: usize,
}

impl Race {
    fn check(self) {
        for decoy in DECOYS {
            loom::model(move || {
                let (mut sender, mut receiver) = ends(self.capacity, self.lengths, decoy);
                (0..self.crossed)
                    .for_each(|_| assert!(sender.send() && receiver.receive().is_some()));
                (0..self.waiting).for_each(|_| assert!(sender.send()));
                let writing = thread::spawn(move || {
                    for _ in 0..self.sends {
                        sender.send();
                    }
                    sender
                });
                for _ in 0..self.looks {
                    receiver.receive();
                }
                receiver.finish(writing.join().unwrap());
            });
        }
    }
}

const FRESH: Race = Race { capacity: 8, lengths: &[], crossed: 0, waiting: 0, sends: 3, looks: 4 };

#[test]
fn records_of_one_line_and_of_several_arrive_whole_and_in_order() {
    Race { lengths: &[1, 2, 1], ..FRESH }.check();
}

#[test]
fn a_flag_of_an_earlier_lap_is_not_taken_for_a_record() {
    for crossed in [3, 7, 11] {
        Race { capacity: 4, lengths: &[1; 14], crossed, ..FRESH }.check();
    }
}

#[test]
fn a_record_that_runs_past_the_end_is_followed_on_the_first_line() {
    Race { lengths: &[1, 2, 2, 2, 2, 1, 2], crossed: 4, ..FRESH }.check();
}

#[test]
fn stale_payload_is_not_taken_for_a_flag() {
    Race { lengths: &[2, 2, 2, 2, 1, 2, 1], crossed: 4, ..FRESH }.check();
    Race { lengths: &[2, 2, 2, 2, 2, 2, 2, 2, 1, 2, 1], crossed: 8, ..FRESH }.check();
}

#[test]
fn a_full_ring_is_written_again_only_where_the_reader_has_finished() {
    Race { capacity: 4, lengths: &[1; 6], waiting: 3, ..FRESH }.check();
    Race { lengths: &[2, 2, 2, 1, 1, 2, 2], waiting: 4, ..FRESH }.check();
}
