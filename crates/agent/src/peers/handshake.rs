//! How two agents show each other that they belong to one run.
//!
//! Each sends a random number, and proves that it has the run's key by a keyed hash of both numbers.
//! The key itself never crosses the network. So a pod of another job learns nothing, even if it has
//! been given an address that was a peer's.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::system;

const TIMEOUT: Duration = Duration::from_secs(10);

type Nonce = [u8; 16];
type Proof = [u8; 8];

pub struct Key(u128);

impl Key {
    pub fn from_hex(text: &str) -> io::Result<Self> {
        u128::from_str_radix(text, 16)
            .map(Self)
            .map_err(|_| io::Error::other("the run has no key for its peers"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    RollCall,
    Dismissal,
    Booking,
    Step,
}

const PURPOSES: [Purpose; 4] = [
    Purpose::RollCall,
    Purpose::Dismissal,
    Purpose::Booking,
    Purpose::Step,
];

#[derive(Clone, Copy)]
enum Side {
    Caller,
    Callee,
}

/// All that a proof vouches for.
struct Transcript {
    callee_rank: usize,
    purpose: u8,
    of_caller: Nonce,
    of_callee: Nonce,
}

impl Transcript {
    fn proof(&self, key: &Key, side: Side) -> Proof {
        // This is SipHash-2-4, which was designed to authenticate short messages. Its successor in the
        // standard library takes no key.
        #[expect(deprecated)]
        let mut hasher = std::hash::SipHasher::new_with_keys(key.0 as u64, (key.0 >> 64) as u64);
        hasher.write(&[side as u8, self.purpose]);
        hasher.write(&(self.callee_rank as u64).to_be_bytes());
        hasher.write(&self.of_caller);
        hasher.write(&self.of_callee);
        hasher.finish().to_be_bytes()
    }
}

fn read<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn nonce() -> io::Result<Nonce> {
    read(&mut File::open("/dev/urandom")?)
}

fn stranger() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "it is not of this run")
}

fn begin(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    system::keep_alive(stream);
    stream.set_read_timeout(Some(TIMEOUT))
}

pub fn call(stream: &mut TcpStream, key: &Key, rank: usize, purpose: Purpose) -> io::Result<()> {
    begin(stream)?;
    let transcript = Transcript {
        callee_rank: rank,
        purpose: purpose as u8,
        of_caller: nonce()?,
        of_callee: read(stream)?,
    };
    let proof = transcript.proof(key, Side::Caller);
    stream.write_all(&[&transcript.of_caller[..], &[transcript.purpose], &proof].concat())?;
    if read(stream)? != transcript.proof(key, Side::Callee) {
        return Err(stranger());
    }
    stream.set_read_timeout(None)
}

/// Returns what the caller has come for.
pub fn answer(stream: &mut TcpStream, key: &Key, own_rank: usize) -> io::Result<Purpose> {
    begin(stream)?;
    let of_callee = nonce()?;
    stream.write_all(&of_callee)?;
    let of_caller = read(stream)?;
    let [purpose] = read(stream)?;
    let transcript = Transcript {
        callee_rank: own_rank,
        purpose,
        of_caller,
        of_callee,
    };
    if read(stream)? != transcript.proof(key, Side::Caller) {
        // A proof that is wrong tells the caller more than a closed connection would.
        stream.write_all(&Proof::default())?;
        return Err(stranger());
    }
    stream.write_all(&transcript.proof(key, Side::Callee))?;
    stream.set_read_timeout(None)?;
    PURPOSES
        .get(usize::from(purpose))
        .copied()
        .ok_or_else(stranger)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    /// Returns what a callee of rank 1 with the key 7 makes of a call, if both sides agree.
    fn outcome_of_call(key: u128, rank: usize) -> Option<Purpose> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let callee = thread::spawn(move || answer(&mut listener.accept().unwrap().0, &Key(7), 1));
        let called = call(&mut stream, &Key(key), rank, Purpose::Step);
        let answered = callee.join().unwrap();
        assert_eq!(called.is_ok(), answered.is_ok());
        answered.ok()
    }

    #[test]
    fn only_a_caller_with_the_key_reaches_the_peer_that_it_means() {
        assert_eq!(outcome_of_call(7, 1), Some(Purpose::Step));
        assert_eq!(outcome_of_call(8, 1), None);
        assert_eq!(outcome_of_call(7 + (1 << 64), 1), None);
        assert_eq!(outcome_of_call(7, 2), None);
    }

    #[test]
    fn a_callee_that_sends_the_callers_proof_back_is_not_believed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        thread::spawn(move || {
            let (mut impostor, _) = listener.accept().unwrap();
            impostor.write_all(&[0; 16]).unwrap();
            let heard: [u8; 25] = read(&mut impostor).unwrap();
            impostor.write_all(&heard[17..]).unwrap();
        });
        let error = call(&mut stream, &Key(7), 0, Purpose::Step).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::PermissionDenied);
    }
}
