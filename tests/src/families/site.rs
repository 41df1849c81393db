//! The blocks of one site, and the dice that a family throws to make them.

use std::ops::RangeInclusive;

use fastrand::Rng;

/// One allocation. Steps count from 1.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub born: u64,
    pub freed: Option<u64>,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub struct BlockId(usize);

pub struct Site {
    pub steps: u64,
    /// The size of this site's usual block, from 256 KiB to 16 MiB.
    pub unit: u64,
    pub rng: Rng,
    blocks: Vec<Block>,
}

impl Site {
    pub fn new(steps: u64, mut rng: Rng) -> Self {
        let unit = 1 << rng.u32(18..=24);
        Self {
            steps,
            unit,
            rng,
            blocks: Vec::new(),
        }
    }

    pub fn into_blocks(self) -> Vec<Block> {
        self.blocks
    }

    pub fn each_step(&self) -> RangeInclusive<u64> {
        1..=self.steps
    }

    pub fn alloc(&mut self, born: u64, size: u64) -> BlockId {
        self.blocks.push(Block {
            born,
            freed: None,
            size,
        });
        BlockId(self.blocks.len() - 1)
    }

    /// Allocates from half a unit to twice one.
    pub fn alloc_any(&mut self, born: u64) -> BlockId {
        let size = self.rng.u64(self.unit / 2..=2 * self.unit);
        self.alloc(born, size)
    }

    /// Frees some blocks, unless the run is over by `step`.
    pub fn free(&mut self, step: u64, blocks: impl IntoIterator<Item = BlockId>) {
        for BlockId(index) in blocks {
            self.blocks[index].freed = (step <= self.steps).then_some(step);
        }
    }

    /// Puts a new block in a slot, and frees what was there.
    pub fn replace(&mut self, step: u64, slot: &mut Option<BlockId>, size: u64) {
        let old = slot.replace(self.alloc(step, size));
        self.free(step, old);
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.f64() < probability
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.rng.f64()
    }

    /// A number of steps between two shares of the run.
    pub fn share_of_run(&mut self, low: f64, high: f64) -> u64 {
        ((self.between(low, high) * self.steps as f64) as u64).max(1)
    }

    /// A factor of 1 or more with a long tail: one in a hundred is over 10.
    pub fn long_tail(&mut self) -> f64 {
        (1.0 - self.rng.f64()).powf(-0.5).min(64.0)
    }

    /// A size of up to one unit, or up to `factor` times less. Each order of magnitude is as likely.
    pub fn spread(&mut self, factor: f64) -> u64 {
        (self.unit as f64 / factor.powf(self.rng.f64())) as u64
    }

    /// One of `keys` keys, of which the low ones are much the likeliest.
    pub fn popular_key(&mut self, keys: u64) -> u64 {
        ((keys + 1) as f64).powf(self.rng.f64()) as u64
    }
}

/// A `Vec`, whose capacity doubles from 4 KiB.
#[derive(Default)]
pub struct Buffer {
    capacity: u64,
    pub block: Option<BlockId>,
}

impl Buffer {
    pub fn reserve(&mut self, site: &mut Site, step: u64, length: u64) {
        if length > self.capacity {
            self.capacity = length.max(2 * self.capacity).max(4096);
            site.replace(step, &mut self.block, self.capacity);
        }
    }
}
