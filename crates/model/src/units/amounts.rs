//! The three numbers by which use is counted over time.

use std::ops::{Add, AddAssign, Mul, Sub};

use super::quantity::Quantity;
use super::resources::{CPU, MEMORY, Resources, is_gpu};

/// CPUs, memory and GPUs, or hours of each.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub cpus: f64,
    pub memory_gib: f64,
    /// GPUs of every make are counted together.
    pub gpus: f64,
}

impl Amounts {
    pub fn of(requests: &Resources) -> Self {
        let cpus = requests.get(CPU).unwrap_or_default();
        let memory = requests.get(MEMORY).unwrap_or_default();
        let mut gpus = Quantity::ZERO;
        for (name, amount) in requests.iter() {
            if is_gpu(name) {
                gpus = gpus.plus(amount);
            }
        }
        let one = Quantity::from_units(1);
        let gibibyte = Quantity::from_units(1 << 30);
        Self {
            cpus: cpus.ratio(one),
            memory_gib: memory.ratio(gibibyte),
            gpus: gpus.ratio(one),
        }
    }

    /// Returns the amounts in the order in which the `amounts` columns hold them.
    pub fn to_column(self) -> [f64; 3] {
        [self.cpus, self.memory_gib, self.gpus]
    }

    pub fn from_column(column: &[f64]) -> Self {
        let at = |index: usize| column.get(index).copied().unwrap_or_default();
        Self {
            cpus: at(0),
            memory_gib: at(1),
            gpus: at(2),
        }
    }

    /// The largest fraction that these amounts are of any resource that `whole` has.
    pub fn dominant_share(self, whole: Self) -> f64 {
        std::iter::zip(self.to_column(), whole.to_column())
            .filter(|(_, whole)| *whole > 0.0)
            .map(|(part, whole)| part / whole)
            .fold(0.0, f64::max)
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpus: self.cpus + other.cpus,
            memory_gib: self.memory_gib + other.memory_gib,
            gpus: self.gpus + other.gpus,
        }
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl Mul<f64> for Amounts {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self {
            cpus: self.cpus * factor,
            memory_gib: self.memory_gib * factor,
            gpus: self.gpus * factor,
        }
    }
}
