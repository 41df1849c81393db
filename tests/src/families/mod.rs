//! Seeded random runs, healthy and leaking, by which to measure a rule's verdicts.
//!
//! A family is one way in which a line of a program uses memory. Its seed picks the sizes, rates
//! and capacities. What is bounded fills within the first 70% of the run, whatever its length,
//! since nothing can tell a cache that is still filling from a leak.

mod healthy;
mod held_out;
mod leaking;
mod settling;
mod site;
pub mod trace;

use fastrand::Rng;

pub use site::Block;
use site::Site;

/// One way in which a line uses memory.
#[derive(Clone, Copy)]
pub struct Family {
    pub name: &'static str,
    pub leaks: bool,
    play: fn(&mut Site),
}

/// The blocks of each site of a program. The first site is the family's own.
pub struct Run {
    pub steps: u64,
    pub sites: Vec<Vec<Block>>,
}

/// A family's name, and what it does to a site over a whole run.
type Pattern = (&'static str, fn(&mut Site));

/// The families by which the criterion was settled, the healthy ones first.
pub fn known() -> Vec<Family> {
    families([(healthy::PATTERNS, false), (leaking::PATTERNS, true)])
}

/// Those that were written afterwards.
pub fn held_out() -> Vec<Family> {
    families([(held_out::HEALTHY, false), (held_out::LEAKING, true)])
}

/// Those that look like leaks in mid-run, and stop in its first half.
pub fn settling() -> Vec<Family> {
    families([(settling::PATTERNS, false)])
}

fn families<const N: usize>(tables: [(&'static [Pattern], bool); N]) -> Vec<Family> {
    let families = tables.into_iter().flat_map(|(patterns, leaks)| {
        patterns
            .iter()
            .map(move |&(name, play)| Family { name, leaks, play })
    });
    families.collect()
}

impl Family {
    /// A leaking family's run has two more sites, of healthy families that the seed picks.
    pub fn run(&self, steps: u64, seed: u64) -> Run {
        let mix = |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(u64::from(byte));
        let mut rng = Rng::with_seed(self.name.bytes().fold(seed, mix));
        let mut plays = vec![self.play];
        if self.leaks {
            plays.extend(
                [(); 2].map(|()| healthy::PATTERNS[rng.usize(..healthy::PATTERNS.len())].1),
            );
        }
        let sites = plays.into_iter().map(|play| {
            let mut site = Site::new(steps, rng.fork());
            play(&mut site);
            site.into_blocks()
        });
        Run {
            steps,
            sites: sites.collect(),
        }
    }
}

impl Run {
    /// The bytes that all sites hold at the end of each step, as a gauge would read them.
    pub fn totals(&self) -> Vec<u64> {
        let mut changes = vec![0; self.steps as usize];
        for block in self.sites.iter().flatten() {
            changes[block.born as usize - 1] += block.size as i64;
            if let Some(freed) = block.freed {
                changes[freed as usize - 1] -= block.size as i64;
            }
        }
        let levels = changes.iter().scan(0, |level, change| {
            *level += change;
            Some(*level as u64)
        });
        levels.collect()
    }
}
