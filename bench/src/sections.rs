//! What is compared with what, and the targets.

use std::sync::LazyLock;
use std::time::Duration;

use crate::contest::Contest;
use crate::crew::{Program, Worker, enquire};
use crate::protocol::Mode::{Bare, Watched};
use crate::protocol::{Absent, Form, HostAllocator, Job, Outcome, Policy, Request, Watcher};
use crate::series::{Series, added, calm_ratio, median, ratio};
use crate::table::Table;
use crate::table::Unit::{Bytes, Nanoseconds, Ratio};

pub struct Section {
    pub name: &'static str,
    pub title: &'static str,
    pub run: fn() -> Table,
}

const fn section(name: &'static str, title: &'static str, run: fn() -> Table) -> Section {
    Section { name, title, run }
}

pub const SECTIONS: [Section; 11] = [
    section("off", "the guard off", off),
    section(
        "step",
        "the time added to a step that allocates nothing",
        step,
    ),
    section("train", "a step of the `train` example", train),
    section(
        "candle",
        "a step of a 784-1024-1024-1024-10 MLP in candle",
        candle,
    ),
    section(
        "adaptive",
        "the same under `no_leak` and `watch = \"adaptive\"`",
        adaptive,
    ),
    section(
        "allocation",
        "a 4 MiB device allocation and its free, under 40 nested calls",
        allocation,
    ),
    section("heap", "a host allocation under 4 KiB and its free", heap),
    section(
        "threads",
        "a 1 MiB host allocation and its free, under 40 nested calls, with a guard for each thread",
        threads,
    ),
    section(
        "memory",
        "the growth of resident memory from 1 to 10 million events",
        memory,
    ),
    section(
        "keepers",
        "what `GPU_GUARD_KEEPERS=1` adds between verdicts",
        keepers,
    ),
    section(
        "scan",
        "a verdict that scans the heap and names the keeper",
        scan,
    ),
];

const NO_CUPTI: &str = "a process that never loaded CUPTI";
const NOISE: &str = "the same again, to show the noise";
const FLOOR: &str = "an empty CUPTI callback, the floor";

static GPU: LazyLock<Outcome<String>> = LazyLock::new(|| enquire(Job::NameGpu));
static CUPTI: LazyLock<Outcome<String>> =
    LazyLock::new(|| GPU.clone().and_then(|_| enquire(Job::FindCupti)));

pub fn machine() -> String {
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let [gpu, cupti] = [&GPU, &CUPTI]
        .map(|found| Outcome::clone(found).unwrap_or_else(|absent| absent.to_string()));
    format!(
        "CPU: {model}, {} cores\nGPU: {gpu}\nCUPTI: {cupti}",
        cores()
    )
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn anywhere(job: Job) -> Outcome<Program> {
    Ok(Program::Own(job))
}

fn on_gpu(program: Program) -> Outcome<Program> {
    GPU.clone().map(|_| program)
}

fn empty_callback(job: fn(Watcher) -> Job) -> Outcome<Program> {
    Ok(Program::Own(job(Watcher::EmptyCallback(
        CUPTI.clone()?.into(),
    ))))
}

fn off() -> Table {
    let mut table = Table::default();
    table.note(Some(
        "There is nothing to time. This test compares the machine code with and without the attributes:\n  \
         cargo test -p gpu-guard-tests --test user_crates machine_code",
    ));
    table
}

fn step() -> Table {
    let mut contest = Contest::default();
    let mut enter = |program| contest.enter(program, 1, &[Bare, Watched]);
    let forms = [
        ("`Guard::step`", Form::Closure),
        ("`#[steady_state]` on a function", Form::Function),
        ("`#[steady_state]` on a loop", Form::Loop),
    ];
    let forms = forms.map(|(label, form)| (label, enter(anywhere(Job::EmptyStep(form)))));
    let counters = enter(on_gpu(Program::Own(Job::EmptyStep(Form::Counters))));
    contest.run(Duration::from_millis(1500));

    let cost = |crew| added(&contest.times(crew, Watched), &contest.times(crew, Bare));
    let mut table = Table::default();
    for (label, crew) in forms {
        table.row(label, cost(crew), Nanoseconds).at_most(100.0);
    }
    table.row(
        "counters only, which asks the driver",
        cost(counters),
        Nanoseconds,
    );
    table
}

fn train() -> Table {
    let mut contest = Contest::default();
    let [plain, again] =
        [(); 2].map(|()| contest.enter(anywhere(Job::Train(Watcher::Nothing)), 3, &[Bare]));
    let floor = contest.enter(empty_callback(Job::Train), 1, &[Watched]);
    let guard = contest.enter(anywhere(Job::Train(Watcher::Guard)), 3, &[Bare, Watched]);
    contest.run(Duration::from_secs(4));

    let (base, guarded) = (contest.times(plain, Bare), contest.times(guard, Watched));
    let mut table = Table::default();
    table.note(contest.description(plain));
    table.row(NO_CUPTI, base.clone(), Nanoseconds);
    table.row(NOISE, ratio(&contest.times(again, Bare), &base), Ratio);
    table.row(FLOOR, ratio(&contest.times(floor, Watched), &base), Ratio);
    table
        .row("`strict`", ratio(&guarded, &base), Ratio)
        .at_most(1.01);
    table.row(
        "  against unguarded steps of the same processes",
        ratio(&guarded, &contest.times(guard, Bare)),
        Ratio,
    );
    table
}

fn built(program: Outcome<Program>) -> Outcome<Program> {
    match cfg!(feature = "candle") {
        true => program,
        false => Err(Absent::Skipped(
            "build with `--features candle`, which needs nvcc".into(),
        )),
    }
}

/// The cost is less than the difference between two processes, so each variant has more of them.
fn adaptive() -> Table {
    const PROCESSES: usize = 7;
    /// These take thousands of steps before they are timed, all on the same GPU.
    const LEAKING_PROCESSES: usize = 5;
    let own = |job| built(on_gpu(Program::Own(job)));
    let mut contest = Contest::default();
    let after_leak = contest.enter(
        own(Job::CandleAfterLeak(Watched)),
        LEAKING_PROCESSES,
        &[Bare, Watched],
    );
    let unguarded_leak = contest.enter(own(Job::CandleAfterLeak(Bare)), LEAKING_PROCESSES, &[Bare]);
    let shapes = [
        ("fixed", Job::Candle as fn(_) -> _, "mlp"),
        ("varying", Job::VaryingCandle, "varying"),
    ];
    let shapes = shapes.map(|(shapes, job, in_torch)| {
        let plain = contest.enter(own(job(Watcher::Nothing)), PROCESSES, &[Bare]);
        let guard = contest.enter(own(job(Watcher::Adaptive)), PROCESSES, &[Bare, Watched]);
        let torch = contest.enter(on_gpu(Program::Torch(in_torch)), 1, &[Bare, Watched]);
        (shapes, plain, guard, torch)
    });
    contest.run(Duration::from_secs(75));

    let against =
        |crew, plain| calm_ratio(&contest.times(crew, Watched), &contest.times(plain, Bare));
    let mut table = Table::default();
    table.note(contest.description(after_leak));
    for (shapes, plain, guard, torch) in shapes {
        let label = format!("{shapes} shapes, against processes with no guard");
        table
            .row(&label, against(guard, plain), Ratio)
            .at_most(1.01);
        table.row(
            "  against unguarded steps of the same processes",
            against(guard, guard),
            Ratio,
        );
        table.row(
            "  PyTorch's memory history, `stacks=\"all\"`",
            against(torch, torch),
            Ratio,
        );
    }
    table
        .row(
            "fixed shapes, after a leak has been named",
            against(after_leak, unguarded_leak),
            Ratio,
        )
        .at_most(1.01);
    table.row(
        "  against unguarded steps of the same processes",
        against(after_leak, after_leak),
        Ratio,
    );
    table.row(
        "  against processes with neither a guard nor the leak",
        against(after_leak, shapes[0].1),
        Ratio,
    );
    table
}

fn candle() -> Table {
    let own = |watcher| built(on_gpu(Program::Own(Job::Candle(watcher))));
    let mut contest = Contest::default();
    let torch = contest.enter(on_gpu(Program::Torch("mlp")), 1, &[Bare, Watched]);
    let [plain, again] = [(); 2].map(|()| contest.enter(own(Watcher::Nothing), 3, &[Bare]));
    let floor = contest.enter(built(empty_callback(Job::Candle)), 3, &[Watched]);
    let guard = contest.enter(own(Watcher::Guard), 3, &[Watched]);
    let counters = contest.enter(own(Watcher::Counters), 3, &[Bare, Watched]);
    let rules = contest.enter(
        built(on_gpu(Program::Own(Job::CandleRules))),
        3,
        &[Bare, Watched],
    );
    contest.run(Duration::from_secs(18));

    let base = contest.times(plain, Bare);
    let against_base = |crew, mode| ratio(&contest.times(crew, mode), &base);
    let against_itself = |crew| ratio(&contest.times(crew, Watched), &contest.times(crew, Bare));
    let mut table = Table::default();
    table.note(contest.description(torch));
    table.row(NO_CUPTI, base.clone(), Nanoseconds);
    table.row(NOISE, against_base(again, Bare), Ratio);
    table.row(FLOOR, against_base(floor, Watched), Ratio);
    table
        .row(
            "`no_growth`, with a stack for every block",
            against_base(guard, Watched),
            Ratio,
        )
        .at_most(1.10);
    table
        .row(
            "  against the floor",
            ratio(
                &contest.times(guard, Watched),
                &contest.times(floor, Watched),
            ),
            Ratio,
        )
        .at_most(1.03);
    table
        .row(
            "`no_leak`, against `no_growth` in the same processes",
            against_itself(rules),
            Ratio,
        )
        .at_most(1.01);
    table
        .row(
            "`no_growth`, counters only",
            against_base(counters, Watched),
            Ratio,
        )
        .at_most(1.01);
    table.row(
        "  against unguarded steps of the same processes",
        against_itself(counters),
        Ratio,
    );
    table.row(
        "the same model in PyTorch",
        contest.times(torch, Bare),
        Nanoseconds,
    );
    table.row(
        "  with its memory history, `stacks=\"all\"`",
        against_itself(torch),
        Ratio,
    );
    table
}

fn allocation() -> Table {
    let own = |watcher| on_gpu(Program::Own(Job::Allocation(watcher)));
    let mut contest = Contest::default();
    let torch = contest.enter(on_gpu(Program::Torch("allocation")), 1, &[Bare, Watched]);
    let sanitized = Program::Sanitized(Job::Allocation(Watcher::Nothing));
    let sanitizer = contest.enter(on_gpu(sanitized), 1, &[Bare]);
    let [plain, again] = [(); 2].map(|()| contest.enter(own(Watcher::Nothing), 2, &[Bare]));
    let floor = contest.enter(empty_callback(Job::Allocation), 2, &[Watched]);
    let guard = contest.enter(own(Watcher::Guard), 2, &[Watched]);
    contest.run(Duration::from_secs(3));

    let base = contest.times(plain, Bare);
    let cost = |crew, mode| added(&contest.times(crew, mode), &base);
    let history = added(&contest.times(torch, Watched), &contest.times(torch, Bare));
    let mut table = Table::default();
    table.note(contest.description(torch));
    table.row(NO_CUPTI, base.clone(), Nanoseconds);
    table.row(&format!("added by {NOISE}"), cost(again, Bare), Nanoseconds);
    table.row(
        &format!("added by {FLOOR}"),
        cost(floor, Watched),
        Nanoseconds,
    );
    table.row("added by the guard", cost(guard, Watched), Nanoseconds);
    table.row(
        "added by `compute-sanitizer --leak-check full`",
        cost(sanitizer, Bare),
        Nanoseconds,
    );
    table.row(
        "added by PyTorch's `stacks=\"all\"`, with no nesting",
        history.clone(),
        Nanoseconds,
    );
    table
        .row(
            "the guard's share of that",
            ratio(&cost(guard, Watched), &history),
            Ratio,
        )
        .at_most(1.0 / 3.0);
    table
}

fn heap() -> Table {
    use HostAllocator::{Dhat, Heap, System};
    let mut contest = Contest::default();
    let crews = [(System, 3), (System, 3), (Heap, 3), (Dhat, 1)].map(|(allocator, size)| {
        contest.enter(anywhere(Job::SmallBlocks(allocator)), size, &[Watched])
    });
    contest.run(Duration::from_millis(2500));

    let [system, again, heap, dhat] = crews.map(|crew| contest.times(crew, Watched));
    let mut table = Table::default();
    table.row("`System`", system.clone(), Nanoseconds);
    table.row(NOISE, ratio(&again, &system), Ratio);
    table
        .row("`Heap`, in a step", ratio(&heap, &system), Ratio)
        .at_most(1.10);
    table.row("dhat, while it profiles", ratio(&dhat, &system), Ratio);
    table
}

fn threads() -> Table {
    const MANY: usize = 8;
    let many = match cores() {
        MANY.. => anywhere(Job::Threads(MANY)),
        cores => Err(Absent::Skipped(format!(
            "it needs {MANY} cores, and there are {cores}"
        ))),
    };
    let mut contest = Contest::default();
    let [one, many] = [anywhere(Job::Threads(1)), many]
        .map(|program| contest.enter(program, 1, &[Bare, Watched]));
    contest.run(Duration::from_millis(1500));

    let scaling = |mode| ratio(&contest.times(many, mode), &contest.times(one, mode));
    let mut table = Table::default();
    table.row(
        "one thread, `System`",
        contest.times(one, Bare),
        Nanoseconds,
    );
    table.row(
        "one thread, `Heap` under `no_growth`",
        contest.times(one, Watched),
        Nanoseconds,
    );
    table.row(
        "each of 8 threads against one, `System`",
        scaling(Bare),
        Ratio,
    );
    table
        .row(
            "each of 8 threads against one, `Heap`",
            scaling(Watched),
            Ratio,
        )
        .at_most(1.5);
    table
}

fn memory() -> Table {
    /// Flat, but for a few pages: a byte kept for each event would be over a hundred times this.
    const FLAT: f64 = 64.0 * 1024.0;
    let growth = |policy| {
        let mut worker = Worker::start(&Program::Own(Job::OwnMemory(policy)))?;
        worker.ready()?;
        let early = worker.figure(Request::ResidentAfter(1_000_000))?;
        let late = worker.figure(Request::ResidentAfter(10_000_000))?;
        worker.finish()?;
        Ok(Series(vec![late - early]))
    };
    let policies = [
        ("`panic`, with healthy steps", Policy::Panic),
        ("`no_leak`, from 1 to 10 million steps", Policy::NoLeak),
        ("`warn`, with a violation in every step", Policy::Warn),
        ("`collect`, with a violation in every step", Policy::Collect),
    ];
    let mut table = Table::default();
    std::thread::scope(|scope| {
        for (label, run) in
            policies.map(|(label, policy)| (label, scope.spawn(move || growth(policy))))
        {
            table
                .row(
                    label,
                    run.join().expect("it only waits for a worker"),
                    Bytes,
                )
                .at_most(FLAT);
        }
    });
    table
}

fn keepers() -> Table {
    let mut contest = Contest::default();
    let plain = built(on_gpu(Program::Own(Job::Candle(Watcher::Nothing))));
    let guarded = built(on_gpu(Program::WithKeepers(Job::Candle(Watcher::Guard))));
    let [plain, guarded] = [plain, guarded].map(|program| contest.enter(program, 2, &[Watched]));
    let [heap, dhat] = [
        Program::WithKeepers(Job::SmallBlocks(HostAllocator::Heap)),
        Program::Own(Job::SmallBlocks(HostAllocator::Dhat)),
    ]
    .map(|program| contest.enter(Ok(program), 1, &[Watched]));
    contest.run(Duration::from_secs(5));

    let [plain, guarded, heap, dhat] =
        [plain, guarded, heap, dhat].map(|crew| contest.times(crew, Watched));
    let mut table = Table::default();
    table.row("a candle step with no guard", plain.clone(), Nanoseconds);
    table
        .row(
            "  under `no_growth`, with keepers",
            ratio(&guarded, &plain),
            Ratio,
        )
        .at_most(2.0);
    table.row(
        "a host allocation under 4 KiB and its free",
        heap.clone(),
        Nanoseconds,
    );
    table
        .row("  against dhat", ratio(&heap, &dhat), Ratio)
        .at_most(1.0);
    table
}

fn scan() -> Table {
    const MILLION: usize = 1_000_000;
    let time = |blocks, mib, rounds| {
        let mut worker = Worker::start(&Program::WithKeepers(Job::Scan(blocks, mib)))?;
        worker.ready()?;
        let times = (0..rounds).map(|_| worker.figure(Request::Turn(Watched)));
        times
            .collect::<Outcome<_>>()
            .map(|times| Series(vec![median(times)]))
    };
    let million = time(MILLION, 0, 3);
    let mut table = Table::default();
    table
        .row("a million blocks", million.clone(), Nanoseconds)
        .at_most(2e9);
    let beside = ratio(&time(MILLION, 2048, 3), &million);
    table
        .row("  beside 2 GiB of `f64` in blocks of 4 MiB", beside, Ratio)
        .at_most(1.5);
    let more = ratio(&time(10 * MILLION, 0, 1), &million);
    table.row("  ten million", more, Ratio).at_most(12.0);
    table
}
