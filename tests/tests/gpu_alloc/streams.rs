//! Reuse across streams and threads.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaContext, DevicePtr, PushKernelArg};
use gpu_guard::alloc::{Allocator, Cache, Cuda, Error, Pool};

use crate::support::{Fill, ONE_BLOCK, alone, context, untracked_context};

const SLOW: Duration = Duration::from_millis(300);

/// One stream slowly writes 1 to a buffer, which is dropped. Another writes 2 to the buffer that
/// takes its place. Stream 0 is the allocator's. Returns what the second buffer ends up holding.
fn race<A: Allocator<Backend = Cuda>>(
    context: Arc<CudaContext>,
    reuser: impl Fn(Cuda) -> Result<A, Error>,
    (slow, quick): (usize, usize),
) -> u32 {
    let streams = [(); 3].map(|()| context.new_stream().unwrap());
    let gpu = reuser(Cuda::new(streams[0].clone())).unwrap();
    let take = || gpu.alloc::<u32>(1024).unwrap();
    let fill = Fill::new(&context);
    // A kernel's first launch loads it, which can wait for the device.
    fill.launch(&streams[0], &mut take(), 0, Duration::ZERO);
    context.synchronize().unwrap();

    let mut first = take();
    let address = first.address();
    fill.launch(&streams[slow], &mut first, 1, SLOW);
    drop(first);
    let mut second = take();
    assert_eq!(second.address(), address);
    fill.launch(&streams[quick], &mut second, 2, Duration::ZERO);
    context.synchronize().unwrap();
    second.to_host().unwrap()[1023]
}

#[test]
#[ignore = "needs a GPU"]
fn reuse_on_another_stream_corrupts_without_the_ordering_and_not_with_it() {
    alone(|| {
        for streams in [(0, 1), (1, 0), (1, 2)] {
            assert_eq!(
                race(untracked_context(), Pool::new, streams),
                1,
                "{streams:?}"
            );
            assert_eq!(race(context(), Pool::new, streams), 2, "{streams:?}");
            assert_eq!(race(context(), Cache::new, streams), 2, "{streams:?}");
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_buffers_own_copies_are_ordered_with_other_streams() {
    alone(|| {
        let context = context();
        let [own, other] = [(); 2].map(|()| context.new_stream().unwrap());
        let (gpu, fill) = (
            Pool::new(Cuda::new(own.clone())).unwrap(),
            Fill::new(&context),
        );
        let mut unrelated = gpu.alloc_from(&[5u32; 4]).unwrap();
        drop(gpu.alloc_from(&[5u32; 4]).unwrap());

        fill.launch(&own, &mut unrelated, 1, SLOW);
        let mut buffer = gpu.alloc_zeros::<u32>(4).unwrap();
        assert_eq!(other.clone_dtoh(&buffer).unwrap(), [0; 4]);
        fill.launch(&other, &mut buffer, 3, SLOW);
        assert_eq!(buffer.to_host().unwrap(), [3; 4]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn threads_with_their_own_streams_share_a_pool() {
    let context = context();
    let pool = Pool::new(Cuda::new(context.new_stream().unwrap())).unwrap();
    let fill = Fill::new(&context);
    std::thread::scope(|scope| {
        for thread in 1..=4 {
            let (pool, fill, stream) = (&pool, &fill, context.new_stream().unwrap());
            scope.spawn(move || {
                for round in 1..=50 {
                    let take = || pool.alloc::<u32>(round * 100).unwrap();
                    fill.launch(&stream, &mut take(), 0, Duration::from_micros(200));
                    let mut buffer = take();
                    fill.launch(&stream, &mut buffer, thread, Duration::ZERO);
                    assert_eq!(
                        stream.clone_dtoh(&buffer).unwrap(),
                        vec![thread; round * 100]
                    );
                }
            });
        }
    });
    // A thread that has never used CUDA can free the last of it.
    let last = pool.alloc_zeros::<u32>(1).unwrap();
    std::thread::spawn(move || drop((pool, last)))
        .join()
        .unwrap();
    context.check_err().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn reuse_over_the_per_thread_stream_is_refused() {
    let stream = context().per_thread_stream();
    let cuda = Cuda::new(stream.clone());
    assert!(matches!(
        Pool::new(cuda.clone()),
        Err(Error::Unsupported { .. })
    ));
    assert!(matches!(
        Cache::new(cuda.clone()),
        Err(Error::Unsupported { .. })
    ));
    assert_eq!(
        cuda.alloc_zeros::<u8>(2).unwrap().to_host().unwrap(),
        [0, 0]
    );
    // Driver 580 can hang if a thread ends while its own stream is busy.
    stream.synchronize().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_write_from_pinned_memory_has_read_it_when_it_returns() {
    alone(|| {
        let context = context();
        let stream = context.new_stream().unwrap();
        let (gpu, fill) = (Cuda::new(stream.clone()), Fill::new(&context));
        // SAFETY: it is filled before it is read.
        let mut pinned = unsafe { context.alloc_pinned::<u32>(1 << 20) }.unwrap();
        let values = pinned.as_mut_slice().unwrap();
        values.fill(1);
        let mut buffer = gpu.alloc::<u32>(values.len()).unwrap();
        fill.launch(&stream, &mut buffer, 0, SLOW);
        buffer.write(values).unwrap();
        values.fill(2);
        assert!(buffer.to_host().unwrap().iter().all(|&value| value == 1));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_later_read_does_not_hide_an_earlier_one_from_reuse() {
    alone(|| {
        let context = context();
        let [own, slow, quick] = [(); 3].map(|()| context.new_stream().unwrap());
        let (pool, fill) = (Pool::new(Cuda::new(own)).unwrap(), Fill::new(&context));
        let mut unrelated = pool.alloc::<u32>(4).unwrap();
        fill.launch(&slow, &mut unrelated, 0, Duration::ZERO);
        for second_read in ["copy", "launch", "view"] {
            let mut seen = slow.alloc_zeros::<u32>(4).unwrap();
            let input = pool.alloc_from(&[7u32; 4]).unwrap();
            let address = input.address();
            context.synchronize().unwrap();

            fill.launch(&slow, &mut unrelated, 0, SLOW);
            slow.memcpy_dtod(&input, &mut seen).unwrap();
            match second_read {
                "copy" => drop(input.to_host().unwrap()),
                "view" => drop(input.slice(..).device_ptr(&quick)),
                _ => {
                    let mut kernel = quick.launch_builder(&fill.0);
                    kernel.arg(&input).arg(&0u32).arg(&0u32).arg(&0u64);
                    // SAFETY: these are the kernel's arguments, and with no length it writes nothing.
                    unsafe { kernel.launch(ONE_BLOCK) }.unwrap();
                }
            }
            drop(input);
            let heir = pool.alloc_zeros::<u32>(4).unwrap();
            assert_eq!(heir.address(), address);
            context.synchronize().unwrap();
            assert_eq!(slow.clone_dtoh(&seen).unwrap(), [7; 4], "{second_read}");
        }
    });
}
