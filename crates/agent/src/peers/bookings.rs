//! The leader's account of which steps use which pods, so that steps that run at once spread out.
//!
//! A booking lasts as long as its connection, so a step that is killed leaves none behind.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use super::handshake::Purpose;
use super::{Roster, lock};
use crate::system;
use crate::wire::{Fields, Frame, malformed, read_frame};

const AT_ONCE: Duration = Duration::from_secs(10);

/// An amount of one pod's CPUs and GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub cpus: u64,
    pub gpus: u64,
}

#[derive(Debug, PartialEq)]
pub struct Wish {
    /// The step takes the least busy of the pods with these ranks.
    pub choices: Vec<usize>,
    /// There is one need for each pod that it takes.
    pub needs: Vec<Share>,
    /// With the size of a pod, the step waits until its needs are free.
    pub waits_for_room_in: Option<Share>,
    pub gpus_per_pod: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seat {
    pub rank: usize,
    pub gpus: Vec<usize>,
}

pub struct Booking {
    pub step: u64,
    /// These are in rank order.
    pub seats: Vec<Seat>,
    connection: TcpStream,
}

fn with_numbers(frame: Frame, numbers: &[usize]) -> Frame {
    let frame = frame.number(numbers.len() as u64);
    numbers
        .iter()
        .fold(frame, |frame, number| frame.number(*number as u64))
}

fn numbers(fields: &mut Fields<'_>) -> io::Result<Vec<usize>> {
    fields.list(|fields| Ok(fields.number()? as usize))
}

fn with_shares(frame: Frame, shares: &[Share]) -> Frame {
    let frame = frame.number(shares.len() as u64);
    shares.iter().fold(frame, |frame, share| {
        frame.number(share.cpus).number(share.gpus)
    })
}

fn shares(fields: &mut Fields<'_>) -> io::Result<Vec<Share>> {
    fields.list(|fields| {
        Ok(Share {
            cpus: fields.number()?,
            gpus: fields.number()?,
        })
    })
}

impl Booking {
    /// Calls `on_wait` if the booking is not granted at once.
    pub fn make(roster: &Roster, wish: &Wish, on_wait: fn()) -> io::Result<Self> {
        let mut connection = roster.connect(0, Purpose::Booking)?;
        let mut frame = with_numbers(Frame::tagged(wish.gpus_per_pod), &wish.choices);
        frame = with_shares(frame, &wish.needs);
        frame = with_shares(frame, wish.waits_for_room_in.as_slice());
        connection.write_all(&frame.finish())?;

        if system::readable([connection.as_fd()], Some(Instant::now() + AT_ONCE)) == [false] {
            on_wait();
        }
        let answer = read_frame(&mut connection)?.ok_or_else(malformed)?;
        let mut fields = Fields(&answer);
        let step = fields.number()?;
        let seats = fields.list(|fields| {
            Ok(Seat {
                rank: fields.number()? as usize,
                gpus: numbers(fields)?,
            })
        })?;
        Ok(Self {
            step,
            seats,
            connection,
        })
    }

    /// Waits until the leader has noted the end, so that the script's next step finds the pods free.
    pub fn give_back(&self) {
        let _ = self.connection.shutdown(Shutdown::Write);
        let _ = (&self.connection).read(&mut [0]);
    }
}

#[derive(Default)]
pub struct Bookings {
    book: Mutex<Book>,
    freed: Condvar,
}

#[derive(Default)]
struct Book {
    next_step: u64,
    entries: Vec<Entry>,
}

struct Entry {
    step: u64,
    seat: Seat,
    cpus: u64,
}

impl Bookings {
    /// Grants a wish as soon as it can be, and holds the booking until the connection ends.
    pub fn serve(&self, mut connection: TcpStream) -> io::Result<()> {
        let request = read_frame(&mut connection)?.ok_or_else(malformed)?;
        let fields = &mut Fields(&request);
        let wish = Wish {
            gpus_per_pod: fields.number()?,
            choices: numbers(fields)?,
            needs: shares(fields)?,
            waits_for_room_in: shares(fields)?.pop(),
        };

        let mut book = lock(&self.book);
        let seats = loop {
            match book.find_seats(&wish) {
                Some(seats) => break seats,
                None => book = self.freed.wait(book).expect("a panic ends the agent"),
            }
        };
        let step = book.enter(&seats, &wish.needs);
        drop(book);

        let mut frame = Frame::tagged(step).number(seats.len() as u64);
        for seat in &seats {
            frame = with_numbers(frame.number(seat.rank as u64), &seat.gpus);
        }
        let held = connection
            .write_all(&frame.finish())
            .and_then(|()| connection.read(&mut [0]));
        lock(&self.book).entries.retain(|entry| entry.step != step);
        self.freed.notify_all();
        held.map(drop)
    }
}

impl Book {
    fn on(&self, rank: usize) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |entry| entry.seat.rank == rank)
    }

    fn used_on(&self, rank: usize) -> Share {
        Share {
            cpus: self.on(rank).map(|entry| entry.cpus).sum(),
            gpus: self
                .on(rank)
                .map(|entry| entry.seat.gpus.len() as u64)
                .sum(),
        }
    }

    fn find_seats(&self, wish: &Wish) -> Option<Vec<Seat>> {
        let mut ranks = wish.choices.clone();
        ranks.sort_by_cached_key(|rank| {
            let used = self.used_on(*rank);
            [used.gpus, used.cpus]
        });
        ranks.truncate(wish.needs.len());
        ranks.sort();

        let mut seats = Vec::new();
        for (rank, need) in ranks.into_iter().zip(&wish.needs) {
            let used = self.used_on(rank);
            let lacks_room = |size: Share| {
                used.cpus + need.cpus > size.cpus || used.gpus + need.gpus > size.gpus
            };
            // A step that is larger than a pod would otherwise wait for ever.
            if used != Share::default() && wish.waits_for_room_in.is_some_and(lacks_room) {
                return None;
            }
            let mut gpus: Vec<usize> = (0..wish.gpus_per_pod as usize).collect();
            gpus.sort_by_cached_key(|gpu| {
                self.on(rank)
                    .filter(|it| it.seat.gpus.contains(gpu))
                    .count()
            });
            gpus.truncate(need.gpus as usize);
            gpus.sort();
            seats.push(Seat { rank, gpus });
        }
        Some(seats)
    }

    /// Returns the number of the new step.
    fn enter(&mut self, seats: &[Seat], needs: &[Share]) -> u64 {
        let step = self.next_step;
        self.next_step += 1;
        for (seat, need) in seats.iter().zip(needs) {
            self.entries.push(Entry {
                step,
                seat: seat.clone(),
                cpus: need.cpus,
            });
        }
        step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_that_run_at_once_get_pods_and_gpus_of_their_own_and_then_wait() {
        let mut wish = Wish {
            choices: vec![0, 1],
            needs: vec![Share { cpus: 1, gpus: 1 }],
            waits_for_room_in: Some(Share { cpus: 8, gpus: 2 }),
            gpus_per_pod: 2,
        };
        let mut book = Book::default();
        for (rank, gpu) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
            let seats = book.find_seats(&wish).unwrap();
            assert_eq!(
                seats,
                [Seat {
                    rank,
                    gpus: vec![gpu]
                }]
            );
            book.enter(&seats, &wish.needs);
        }
        assert_eq!(book.find_seats(&wish), None);
        book.entries.retain(|entry| entry.step != 3);
        assert_eq!(
            book.find_seats(&wish),
            Some(vec![Seat {
                rank: 1,
                gpus: vec![1]
            }])
        );

        wish.choices = vec![0];
        wish.waits_for_room_in = None;
        assert_eq!(
            book.find_seats(&wish),
            Some(vec![Seat {
                rank: 0,
                gpus: vec![0]
            }])
        );
    }
}
