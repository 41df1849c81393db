//! Times a step with the guard on and off. Some hooks cannot be removed, so each side is a process of its
//! own, and the two take short turns to share the machine's ups and downs.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use gpu_guard::{Guard, Rule, Tracker};

use crate::child;

/// Two processes of one program differ a little, so several pairs are timed.
const PAIRS: usize = 7;
const TURNS: usize = 25;
const TURN: Duration = Duration::from_millis(20);
const WARM_UP_STEPS: usize = 100;

/// Prints what the adapter and a `no_leak` guard add to the step that `set_up` returns. That step must
/// own its watch, and wait for its device.
pub fn compare<Step: FnMut()>(name: &str, set_up: impl FnOnce() -> Step) {
    if std::env::var_os(child::ROLE).is_some() {
        return take_turns(set_up());
    }
    let pairs = [(); PAIRS].map(|()| {
        let mut sides = ["off", "panic"].map(Side::start);
        // The first turn includes the warm-up.
        sides.iter_mut().for_each(|side| _ = side.turn());
        let turns = [(); TURNS].map(|()| sides.each_mut().map(Side::turn));
        sides.into_iter().for_each(Side::finish);
        by_ratio(turns)[TURNS / 2]
    });
    let pairs = by_ratio(pairs);
    let middle @ [off, on] = pairs[PAIRS / 2];
    println!(
        "{name}: {:.0} µs a step, {:+.0} µs with the guard: {:.3}× ({:.3} to {:.3} in {PAIRS} pairs)",
        off * 1e6,
        (on - off) * 1e6,
        ratio(&middle),
        ratio(&pairs[0]),
        ratio(&pairs[PAIRS - 1]),
    );
}

/// The seconds that a step takes with the guard off, and with it on.
type Times = [f64; 2];

fn ratio([off, on]: &Times) -> f64 {
    on / off
}

fn by_ratio<const N: usize>(mut all: [Times; N]) -> [Times; N] {
    all.sort_by(|one, other| ratio(one).total_cmp(&ratio(other)));
    all
}

/// A process that runs steps for one turn whenever it is sent a line.
struct Side {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Side {
    fn start(mode: &str) -> Self {
        let mut command = child::this_binary();
        command.args(std::env::args_os().skip(1));
        command.envs([(child::ROLE, "1"), ("GPU_GUARD", mode)]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let started = child::isolate(&mut command).spawn();
        let mut process = started.expect("a second process of this program");
        let answers = BufReader::new(process.stdout.take().expect("a pipe"));
        Self { process, answers }
    }

    /// The mean seconds of a step.
    fn turn(&mut self) -> f64 {
        let requests = self.process.stdin.as_mut().expect("a pipe");
        let mut answer = String::new();
        let answered = writeln!(requests).and_then(|()| self.answers.read_line(&mut answer));
        answered.expect("a process that is still running");
        answer.trim().parse().expect("a time in seconds")
    }

    fn finish(mut self) {
        assert!(self.process.wait().is_ok_and(|status| status.success()));
    }
}

fn take_turns(mut step: impl FnMut()) {
    let guard = Guard::builder().rule(Rule::NoLeak).build();
    (0..WARM_UP_STEPS).for_each(|_| guard.step(&mut step));
    for _request in std::io::stdin().lines() {
        // The first step finds the caches as the other side has left them.
        guard.step(&mut step);
        let (start, mut steps) = (Instant::now(), 0);
        while start.elapsed() < TURN {
            guard.step(&mut step);
            steps += 1;
        }
        println!("{}", start.elapsed().as_secs_f64() / f64::from(steps));
    }
    let had_a_source = !guard.finish().watched.is_empty();
    assert_eq!(had_a_source, Tracker::is_active());
}
