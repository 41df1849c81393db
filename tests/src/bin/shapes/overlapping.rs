//! Servers in which a request stays open while others come and go, and a worker allocates.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gpu_guard::steady_state;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::memory::Block;
use crate::{STEPS, on_rayon, work};

pub fn shape(name: &str) -> Option<fn()> {
    Some(match name {
        "passed_request" => passed_request,
        "reloading_request" => reloading_request,
        "open_stream" => || open_stream(work),
        "growing_stream" => || open_stream(|| Block::new(128 << 10)),
        "burst" => burst,
        _ => return None,
    })
}

fn runtime() -> Runtime {
    Builder::new_multi_thread()
        .worker_threads(2)
        .build()
        .unwrap()
}

#[steady_state(rule = "no_leak")]
async fn handle(request: impl Future<Output = ()>) {
    request.await;
}

async fn infer() {
    let work_between_polls = || {
        thread::sleep(Duration::from_millis(1));
        work();
    };
    spawn_blocking(work_between_polls).await.unwrap();
}

/// The first request is stuck until all the others have been answered.
fn passed_request() {
    let (runtime, (gate, has_begun)) = (runtime(), mpsc::sync_channel(0));
    let stuck = runtime.spawn(handle(async move {
        (0..2).for_each(|_| gate.send(()).unwrap())
    }));
    has_begun.recv().unwrap();
    for _ in 1..STEPS {
        runtime.block_on(runtime.spawn(handle(infer()))).unwrap();
    }
    has_begun.recv().unwrap();
    runtime.block_on(stuck).unwrap();
}

/// One request loads a model on rayon, a layer for each of the requests that queue up behind it.
fn reloading_request() {
    static LOADED: Semaphore = Semaphore::const_new(0);
    let (runtime, (arrive, arrivals)) = (runtime(), mpsc::channel());
    (0..STEPS / 5).for_each(|_| runtime.block_on(handle(infer())));
    let (load, loads) = mpsc::sync_channel(0);
    let mut requests = vec![runtime.spawn(handle(async move {
        load.send(()).unwrap();
        for () in arrivals.iter().take(STEPS) {
            thread::sleep(Duration::from_millis(1));
            on_rayon(|| std::mem::forget(Block::new(128 << 10)));
            load.send(()).unwrap();
        }
        LOADED.close();
    }))];
    loads.recv().unwrap();
    for arrive in vec![arrive; STEPS] {
        requests.push(runtime.spawn(handle(async move {
            arrive.send(()).unwrap();
            _ = LOADED.acquire().await;
        })));
        loads.recv().unwrap();
    }
    for request in requests {
        runtime.block_on(request).unwrap();
    }
}

/// One request stays open throughout, and a worker does a job after each of the others has been answered.
/// What the jobs return lasts until the open request ends.
fn open_stream<T: Send + 'static>(job: fn() -> T) {
    let (runtime, (opened, is_open)) = (runtime(), mpsc::channel());
    let (close, closed) = tokio::sync::oneshot::channel();
    let stream = runtime.spawn(handle(async move {
        opened.send(()).unwrap();
        closed.await.unwrap()
    }));
    is_open.recv().unwrap();
    let mut cache = Vec::with_capacity(STEPS);
    for _ in 1..STEPS {
        runtime.block_on(runtime.spawn(handle(async {}))).unwrap();
        cache.push(thread::spawn(job).join().unwrap());
    }
    drop(cache);
    close.send(()).unwrap();
    runtime.block_on(stream).unwrap();
}

/// After a first request, all the others arrive at once and queue for one worker.
fn burst() {
    static WORKER: Semaphore = Semaphore::const_new(1);
    let runtime = runtime();
    runtime.block_on(handle(infer()));
    let request = |_| {
        runtime.spawn(handle(async {
            let _turn = WORKER.acquire().await;
            infer().await;
        }))
    };
    for request in Vec::from_iter((1..STEPS).map(request)) {
        runtime.block_on(request).unwrap();
    }
}
