//! Programs of the shapes that people write, each with no option but the rule.
//!
//! `shapes NAME [leak] [device]` runs one. With `leak`, each step keeps 128 KiB, or under `strict`
//! allocates 2 MiB. With `device`, that is the driver's memory and not the heap's.

#[macro_use]
mod memory;
mod on_device;
mod on_host;
mod overlapping;
mod unmarked;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use gpu_guard::{guarded, steady_state};
use memory::Block;
use rayon::prelude::*;
use tokio::task::{JoinSet, spawn_blocking};

const STEPS: usize = 100;

fn is_given(word: &str) -> bool {
    std::env::args().skip(2).any(|it| it == word)
}

fn work() {
    let block = Block::new(128 << 10);
    if is_given("leak") {
        std::mem::forget(block);
    }
}

fn strict_work() {
    Block::new(if is_given("leak") { 2 << 20 } else { 8 << 10 });
}

fn on_rayon(work: fn()) {
    (0..4)
        .into_par_iter()
        .filter(|&shard| shard == 3)
        .for_each(|_| work());
}

fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Runtime::new().unwrap().block_on(future)
}

/// Calls a handler from four spawned tasks.
fn serve<F: Future<Output = ()> + Send + 'static>(handle: fn() -> F) {
    let client = move |_| async move {
        for _ in 0..STEPS / 4 {
            handle().await;
        }
    };
    block_on(async { JoinSet::from_iter((0..4).map(client)).join_all().await });
}

#[steady_state(rule = "no_leak")]
fn step() {
    work();
}

#[steady_state(rule = "no_leak")]
async fn handle_on_blocking_pool() {
    spawn_blocking(work).await.unwrap();
}

#[steady_state(rule = "no_leak")]
async fn handle_on_model_thread() {
    static MODEL: Mutex<Option<mpsc::Sender<tokio::sync::oneshot::Sender<()>>>> = Mutex::new(None);
    let start = || {
        let (requests, received) = mpsc::channel::<tokio::sync::oneshot::Sender<()>>();
        thread::spawn(|| {
            for reply in received {
                work();
                _ = reply.send(());
            }
        });
        requests
    };
    let (reply, answer) = tokio::sync::oneshot::channel();
    MODEL
        .lock()
        .unwrap()
        .get_or_insert_with(start)
        .send(reply)
        .unwrap();
    answer.await.unwrap();
}

fn two_handlers() {
    #[steady_state(rule = "no_leak")]
    async fn other() {
        spawn_blocking(work).await.unwrap();
    }
    serve(|| async { _ = tokio::join!(handle_on_blocking_pool(), other()) });
}

fn strict_handler_for_all_threads() {
    #[steady_state(threads = "all")]
    async fn handle() {
        spawn_blocking(strict_work).await.unwrap();
    }
    block_on(async {
        for _ in 0..STEPS {
            tokio::spawn(handle()).await.unwrap();
        }
    });
}

fn strict_handler() {
    #[steady_state]
    async fn handle() {
        spawn_blocking(strict_work).await.unwrap();
    }
    serve(handle);
}

#[guarded]
async fn async_loop() {
    #[steady_state(rule = "no_leak")]
    for _ in 0..STEPS {
        on_rayon(work);
        tokio::task::yield_now().await;
    }
}

#[guarded]
async fn strict_async_loop() {
    #[steady_state]
    for _ in 0..STEPS {
        spawn_blocking(|| on_rayon(strict_work)).await.unwrap();
    }
}

#[guarded]
fn rayon_loop() {
    #[steady_state(rule = "no_leak")]
    for _ in 0..STEPS {
        on_rayon(work);
    }
}

#[guarded]
fn strict_rayon_loop() {
    #[steady_state]
    for _ in 0..STEPS {
        on_rayon(strict_work);
    }
}

#[guarded]
fn guarded(work: fn()) {
    work();
}

fn cancelled_loop() {
    #[guarded]
    async fn run(shut_down: tokio::sync::mpsc::Sender<()>) {
        #[steady_state(rule = "no_leak")]
        for step in 1.. {
            if step > STEPS {
                shut_down.send(()).await.unwrap();
                std::future::pending::<()>().await;
            }
            work();
        }
    }
    let (shut_down, mut is_shut_down) = tokio::sync::mpsc::channel(1);
    block_on(async {
        tokio::select! {
            () = run(shut_down) => {}
            _ = is_shut_down.recv() => {}
        }
    });
}

fn thread_for_each_request() {
    (0..STEPS).for_each(|_| thread::spawn(step).join().unwrap());
}

/// The pool's threads come and go while they fill a cache of 100 entries, which then turns over.
fn shared_cache() {
    #[steady_state(rule = "no_leak")]
    fn step() {
        static CACHE: Mutex<VecDeque<Block>> = Mutex::new(VecDeque::new());
        let mut cache = CACHE.lock().unwrap();
        cache.push_front(Block::new(128 << 10));
        cache.truncate(100);
    }
    for _ in 0..10 {
        let workers = [(); 2].map(|()| thread::spawn(|| (0..40).for_each(|_| step())));
        workers.into_iter().for_each(|it| it.join().unwrap());
    }
}

/// An `allow` in one request covers the work that it hands to another thread.
fn allowed_on_worker() {
    #[steady_state(rule = "no_leak")]
    async fn handle() {
        let keep = || std::mem::forget(Block::new(128 << 10));
        gpu_guard::allow_async("cache", async { spawn_blocking(keep).await.unwrap() }).await;
    }
    serve(handle);
}

/// Each rank has large blocks between its steps, while the others may be in theirs.
fn data_parallel() {
    #[guarded]
    fn rank(in_step: &std::sync::Barrier) {
        #[steady_state]
        fn step(in_step: &std::sync::Barrier) {
            in_step.wait();
        }
        for _ in 0..STEPS {
            step(in_step);
            Block::new(2 << 20);
        }
    }
    let in_step = std::sync::Barrier::new(3);
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| rank(&in_step)))));
}

fn forked_child() {
    step();
    let mut status = 0;
    // SAFETY: the process has no thread but this one and the guard's own.
    match unsafe { libc::fork() } {
        0 => (1..STEPS).for_each(|_| step()),
        child => {
            // SAFETY: the pointer is to a live local. The parent leaves its verdict to the child.
            unsafe {
                libc::waitpid(child, &mut status, 0);
                libc::_exit(libc::WEXITSTATUS(status));
            }
        }
    }
}

fn gauge_of_another_thread() {
    static USED: AtomicU64 = AtomicU64::new(0);
    #[steady_state(rule = "no_leak")]
    fn step() {
        USED.fetch_add(u64::from(is_given("leak")) << 17, Relaxed);
    }
    let _gauge = gpu_guard::gauge("pool", || USED.load(Relaxed));
    thread::spawn(|| (0..STEPS).for_each(|_| step()))
        .join()
        .unwrap();
}

fn steps() {
    (0..STEPS).for_each(|_| step());
}

fn exit_after_steps(status: i32) {
    steps();
    std::process::exit(status);
}

fn send(signal: i32) {
    // SAFETY: this only sends a signal.
    unsafe { libc::kill(libc::getpid(), signal) };
}

fn interrupted(signal: i32) {
    steps();
    // Reading debug information can take a busy machine longer than a signal waits.
    gpu_guard::stats();
    send(signal);
    thread::sleep(Duration::from_secs(60));
}

/// Installs a handler before or after the guard's start, and exits with 7 once that has run.
fn own_handler(install: fn(mpsc::Sender<()>)) {
    let (handled, is_handled) = mpsc::channel();
    if is_given("after") {
        steps();
    }
    install(handled);
    steps();
    send(libc::SIGINT);
    is_handled.recv().unwrap();
    thread::sleep(Duration::from_millis(100));
    println!("{} guard still runs", gpu_guard::stats().len());
    std::process::exit(7);
}

fn tokio_handler(handled: mpsc::Sender<()>) {
    use tokio::signal::unix::{SignalKind, signal};

    let runtime = Box::leak(Box::new(tokio::runtime::Runtime::new().unwrap()));
    let mut interrupts = runtime.block_on(async { signal(SignalKind::interrupt()).unwrap() });
    runtime.spawn(async move { interrupts.recv().await.map(|()| handled.send(())) });
}

/// A thread's first large free comes after std has cleared its own state.
fn free_in_late_destructor() {
    static KEY: AtomicU64 = AtomicU64::new(0);
    extern "C" fn destroy(state: *mut libc::c_void) {
        // SAFETY: it is the box below, which is freed in the last of glibc's four rounds.
        unsafe {
            let rounds = &mut (*state.cast::<(u8, Block)>()).0;
            *rounds += 1;
            match *rounds {
                4 => drop(Box::from_raw(state.cast::<(u8, Block)>())),
                _ => _ = libc::pthread_setspecific(KEY.load(Relaxed) as _, state),
            }
        }
    }
    steps();
    let (mut key, state) = (0, Box::new((0u8, Block::new(128 << 10))));
    // SAFETY: the pointer is to a live local.
    unsafe { libc::pthread_key_create(&mut key, Some(destroy)) };
    KEY.store(key.into(), Relaxed);
    // SAFETY: the key has been created.
    let hold = move || unsafe { libc::pthread_setspecific(key, Box::into_raw(state).cast()) };
    thread::spawn(hold).join().unwrap();
}

fn main() {
    if is_given("attribute") {
        return unmarked::judged::main();
    }
    memory::start();
    let spawned = |work: fn()| thread::spawn(work).join().unwrap();
    let on_blocking_pool = || serve(|| async { spawn_blocking(step).await.unwrap() });
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "one_attribute" => steps(),
        "exit" => exit_after_steps(0),
        "exit_with_3" => exit_after_steps(3),
        "blocking_pool" => serve(handle_on_blocking_pool),
        "model_thread" => serve(handle_on_model_thread),
        "two_handlers" => two_handlers(),
        "strict_handler" => strict_handler(),
        "strict_handler_for_all_threads" => strict_handler_for_all_threads(),
        "async_loop" => block_on(async_loop()),
        "strict_async_loop" => block_on(strict_async_loop()),
        "loop_on_thread" => spawned(rayon_loop),
        "strict_loop_on_thread" => spawned(strict_rayon_loop),
        "guarded_tasks" => guarded(|| serve(|| async { step() })),
        "guarded_rayon" => guarded(|| (0..STEPS).into_par_iter().for_each(|_| step())),
        "guarded_threads" => guarded(thread_for_each_request),
        "cancelled_loop" => cancelled_loop(),
        "steps_on_blocking_pool" => on_blocking_pool(),
        "thread_for_each_request" => thread_for_each_request(),
        "shared_cache" => shared_cache(),
        "allowed_on_worker" => allowed_on_worker(),
        "data_parallel" => data_parallel(),
        "caught_panic" => _ = std::panic::catch_unwind(rayon_loop),
        "forked_child" => forked_child(),
        "gauge_of_another_thread" => gauge_of_another_thread(),
        "sigint" => interrupted(libc::SIGINT),
        "sigterm" => interrupted(libc::SIGTERM),
        "tokio_handler" => own_handler(tokio_handler),
        "ctrlc_handler" => own_handler(|it| ctrlc::set_handler(move || _ = it.send(())).unwrap()),
        "free_in_late_destructor" => free_in_late_destructor(),
        other => [
            overlapping::shape,
            on_device::shape,
            on_host::shape,
            unmarked::shape,
        ]
        .iter()
        .find_map(|it| it(other))
        .expect("a shape's name")(),
    }
}
