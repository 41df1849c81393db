//! Interleaves the turns of several variants.

use std::thread;
use std::time::{Duration, Instant};

use crate::crew::{Program, Worker};
use crate::protocol::{Mode, Outcome, Request};
use crate::series::Series;

/// A contest of slow turns still has this many rounds, so that its quartiles mean something.
const LEAST_ROUNDS: usize = 7;

/// Identical workers. Processes differ a little for their whole lives, so they share the rounds.
/// A shared machine changes its speed within a second, so the turns that are compared have to be close.
struct Crew {
    workers: Vec<Worker>,
    description: String,
    /// Each mode, and its figure in each round.
    modes: Vec<(Mode, Vec<f64>)>,
}

#[derive(Clone, Copy)]
pub struct CrewId(usize);

#[derive(Default)]
pub struct Contest(Vec<Outcome<Crew>>);

impl Contest {
    /// Starts `size` workers, one of which will take a turn in each of `modes` in every round.
    pub fn enter(&mut self, program: Outcome<Program>, size: usize, modes: &[Mode]) -> CrewId {
        self.0.push(program.and_then(|program| {
            Ok(Crew {
                workers: (0..size)
                    .map(|_| Worker::start(&program))
                    .collect::<Outcome<_>>()?,
                description: String::new(),
                modes: modes.iter().map(|&mode| (mode, Vec::new())).collect(),
            })
        }));
        CrewId(self.0.len() - 1)
    }

    /// Runs rounds for about this long. A crew that fails drops out, and the others go on.
    pub fn run(&mut self, duration: Duration) {
        self.0
            .iter_mut()
            .for_each(|crew| attempt(crew, Crew::ready));
        let (started, mut rounds) = (Instant::now(), 0);
        while self.0.iter().any(Result::is_ok)
            && (rounds < LEAST_ROUNDS || started.elapsed() < duration)
        {
            self.round(rounds);
            rounds += 1;
        }
        // A CUDA process is slow to end, so they all end at once.
        thread::scope(|scope| {
            for crew in &mut self.0 {
                scope.spawn(|| attempt(crew, Crew::finish));
            }
        });
    }

    fn round(&mut self, round: usize) {
        let mut order: Vec<_> = self.0.iter_mut().collect();
        fastrand::shuffle(&mut order);
        order
            .into_iter()
            .for_each(|crew| attempt(crew, |crew| crew.take_turns(round)));
    }

    /// The nanoseconds of one operation, in each round.
    pub fn times(&self, crew: CrewId, mode: Mode) -> Outcome<Series> {
        let crew = self.0[crew.0].as_ref().map_err(Clone::clone)?;
        let (_, times) = crew
            .modes
            .iter()
            .find(|(entered, _)| *entered == mode)
            .expect("a mode that was entered");
        Ok(Series(times.clone()))
    }

    /// What the crew said of itself.
    pub fn description(&self, crew: CrewId) -> Option<&str> {
        Some(&self.0[crew.0].as_ref().ok()?.description)
    }
}

fn attempt(crew: &mut Outcome<Crew>, work: impl FnOnce(&mut Crew) -> Outcome) {
    if let Ok(live) = crew
        && let Err(absent) = work(live)
    {
        *crew = Err(absent);
    }
}

impl Crew {
    fn ready(&mut self) -> Outcome {
        for worker in &mut self.workers {
            self.description = worker.ready()?;
        }
        Ok(())
    }

    fn take_turns(&mut self, round: usize) -> Outcome {
        fastrand::shuffle(&mut self.modes);
        let index = round % self.workers.len();
        if index == 0 {
            fastrand::shuffle(&mut self.workers);
        }
        for (mode, times) in &mut self.modes {
            times.push(self.workers[index].figure(Request::Turn(*mode))?);
        }
        Ok(())
    }

    fn finish(&mut self) -> Outcome {
        self.workers
            .drain(..)
            .try_for_each(|mut worker| worker.finish())
    }
}
