//! Programs that have no marked loop. With the word `attribute`, `#[no_leak]` judges them. Without it they have no
//! guard, and are for `gpu-guard run`.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::is_given;
use crate::memory::Block;

const REQUESTS: usize = 120;
const KEPT: usize = 128 << 10;

#[derive(Default)]
struct Server {
    recent: VecDeque<Block>,
    leaked: Vec<Block>,
}

impl Server {
    #[inline(never)]
    fn request(&mut self) {
        let _scratch = [Block::new(1 << 20), Block::new(64 << 10)];
        self.recent.push_back(Block::new(256 << 10));
        if self.recent.len() > 4 {
            self.recent.pop_front();
        }
        if is_given("leak") {
            self.leaked.push(Block::new(KEPT)); // blame: request
        }
    }

    fn serve(requests: usize) -> Self {
        let mut server = Self::default();
        // The optimiser would write out a short loop, in which no stack then repeats.
        (0..std::hint::black_box(requests)).for_each(|_| server.request());
        server
    }
}

/// Each weight passes through a staging buffer.
#[inline(never)]
fn load() -> Vec<Block> {
    let weight = |index: usize| {
        let _staging = Block::new(64 << 10);
        sleep(Duration::from_micros(100));
        Block::new((16 << 10) << (index % 3))
    };
    (0..1500).map(weight).collect()
}

/// It takes longer on a busy machine, as real work does: a pause of the thread counts for little.
fn compute(mut time: Duration) {
    let mut last = Instant::now();
    while !time.is_zero() {
        let before = std::mem::replace(&mut last, Instant::now());
        time = time.saturating_sub((last - before).min(Duration::from_micros(50)));
    }
}

/// It is busy for so long that its calls come to wait for the ticker. Its leak begins only then.
fn with_a_late_leak() {
    let (mut server, start) = (Server::default(), Instant::now());
    for request in 0..3000 {
        server.request();
        if request < 2000 {
            server.leaked.clear();
        }
        sleep((Duration::from_micros(400) * request).saturating_sub(start.elapsed()));
    }
}

fn with_idle_gaps() {
    let mut server = Server::default();
    for requests in std::hint::black_box([60, 5, 5, 50]) {
        (0..requests).for_each(|_| server.request());
        sleep(Duration::from_millis(150));
    }
}

fn with_slow_tidying() {
    let Server { recent, leaked } = Server::serve(REQUESTS);
    for block in leaked.into_iter().chain(recent) {
        compute(Duration::from_millis(2));
        drop(block);
    }
    compute(Duration::from_millis(100));
}

/// It ends with many passes that are little work, as when a model is saved.
fn with_a_last_small_loop() {
    let mut server = Server::default();
    for _ in 0..REQUESTS {
        server.request();
        // Each of these is a stack of its own.
        let _layers = [
            Block::new(KEPT),
            Block::new(KEPT),
            Block::new(KEPT),
            Block::new(KEPT),
        ];
        let _gradients = [
            Block::new(KEPT),
            Block::new(KEPT),
            Block::new(KEPT),
            Block::new(KEPT),
        ];
    }
    (0..2 * REQUESTS).for_each(|_| drop(Block::new(64 << 10)));
}

/// It allocates only while it fills a cache, which has no bound if it leaks.
fn computing() {
    let mut cache = Vec::new();
    for key in 0..REQUESTS {
        if key < REQUESTS / 4 || is_given("leak") {
            cache.push(Block::new(KEPT)); // blame: request
        }
        compute(Duration::from_millis(8));
    }
}

fn on_threads() {
    let serve = || std::mem::forget(Server::serve(REQUESTS).leaked);
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(serve)));
}

/// Its buffer fills in the set-up. The rest of the run replaces those blocks, each a while after it is dropped.
fn with_a_replay_buffer() {
    let (mut server, mut buffer) = (Server::default(), VecDeque::new());
    for pass in 0..300 + REQUESTS {
        if pass >= 300 {
            buffer.pop_front();
            server.request();
        }
        buffer.push_back(Block::new(KEPT));
    }
}

fn with_a_bounded_cache() {
    let (mut server, mut cache) = (Server::default(), Vec::new());
    for _ in 0..REQUESTS {
        server.request();
        gpu_guard::allow_up_to("cache", "1 GiB", || cache.push(Block::new(1 << 20)));
    }
}

fn with_a_gauge() {
    static IN_USE: AtomicU64 = AtomicU64::new(0);
    let _gauge = gpu_guard::gauge("pool", || IN_USE.load(Relaxed));
    for _ in 0..2500 {
        Block::new(KEPT);
        IN_USE.fetch_add(if is_given("leak") { 1 << 20 } else { 0 }, Relaxed);
        sleep(Duration::from_millis(1));
    }
}

#[gpu_guard::guarded]
fn with_a_marked_loop() {
    let (mut server, mut cache) = (Server::default(), Vec::new());
    #[gpu_guard::steady_state(rule = "no_leak")]
    for _ in 0..REQUESTS {
        server.request();
        gpu_guard::allow("cache", || cache.push(Block::new(1 << 20)));
    }
}

fn ended_by(end: impl FnOnce()) {
    let _server = Server::serve(REQUESTS);
    end();
}

/// It waits to be killed, once it has said so.
fn waiting() {
    ended_by(|| {
        println!("served");
        sleep(Duration::from_secs(60));
    });
}

pub fn shape(name: &str) -> Option<fn()> {
    Some(match name {
        "requests" => || drop(Server::serve(REQUESTS)),
        "few_requests" => || drop(Server::serve(5)),
        "one_block" => || drop(Block::new(2 << 20)),
        "load" => || drop(load()),
        "load_and_few_requests" => || drop((load(), Server::serve(3))),
        "load_and_requests" => || drop((load(), Server::serve(30))),
        "late_leak" => with_a_late_leak,
        "idle_gaps" => with_idle_gaps,
        "slow_tidying" => with_slow_tidying,
        "last_small_loop" => with_a_last_small_loop,
        "computing" => computing,
        "requests_on_threads" => on_threads,
        "replay_buffer" => with_a_replay_buffer,
        "bounded_cache" => with_a_bounded_cache,
        "late_gauge" => with_a_gauge,
        "marked_loop" => with_a_marked_loop,
        "requests_and_exit" => || ended_by(|| std::process::exit(0)),
        "requests_and_exit_with_3" => || ended_by(|| std::process::exit(3)),
        "requests_and_wait" => waiting,
        _ => return None,
    })
}

/// The attribute goes on a function of this name.
pub mod judged {
    #[gpu_guard::no_leak]
    #[tokio::main(flavor = "current_thread")]
    pub async fn main() {
        tokio::task::yield_now().await;
        super::shape(&std::env::args().nth(1).unwrap()).unwrap()();
    }
}
