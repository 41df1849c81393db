//! Pools and caches while a stream is captured into a graph.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};
use gpu_guard::Size;
use gpu_guard::alloc::{Allocator, Cache, Cuda, Error, Pool};

use crate::support::{Fill, alone, context, untracked_context};

fn capture(stream: &Arc<CudaStream>, work: impl FnOnce()) -> CudaGraph {
    let global = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    stream.begin_capture(global).unwrap();
    work();
    stream
        .end_capture(CUgraphInstantiate_flags(0))
        .unwrap()
        .unwrap()
}

/// A graph writes to two buffers, dropped during and after its capture. `gpu` has room for three.
fn graph_keeps_its_blocks(gpu: &impl Allocator<Backend = Cuda>, trim: impl Fn() -> Size) {
    let stream = gpu.backend().stream();
    let fill = Fill::new(stream.context());
    let take = || gpu.alloc::<u32>(256).unwrap();
    let mut warm = [take(), take(), take()];
    fill.launch(stream, &mut warm[0], 0, Duration::ZERO);
    drop(warm);

    let mut outlives = None;
    let graph = capture(stream, || {
        assert_eq!(trim(), Size::ZERO);
        fill.launch(stream, &mut take(), 7, Duration::ZERO);
        fill.launch(stream, outlives.insert(take()), 7, Duration::ZERO);
        assert!(matches!(take().to_host(), Err(Error::Capturing { .. })));
        let miss = gpu.alloc::<u8>(64 << 20).unwrap_err();
        assert!(matches!(miss, Error::Capturing { .. }), "{miss}");
    });
    drop(outlives);

    let mut later = [take(), take()];
    for buffer in &mut later {
        buffer.write(&[1; 256]).unwrap();
    }
    graph.launch().unwrap();
    for buffer in &later {
        assert_eq!(buffer.to_host().unwrap(), [1; 256]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn hits_are_kept_for_the_graph_and_misses_are_refused() {
    alone(|| {
        for context in [untracked_context(), context()] {
            let cuda = Cuda::new(context.new_stream().unwrap());
            let pool = Pool::new(cuda.clone()).unwrap();
            graph_keeps_its_blocks(&pool, || pool.trim());
            assert_eq!(
                (pool.stats().captured, pool.trim()),
                (Size::kib(2), Size::ZERO)
            );
            // SAFETY: the graph has finished and is gone.
            unsafe { pool.release_captured() };
            assert_eq!(pool.trim(), Size::mib(2));

            let cache = Cache::new(cuda).unwrap();
            graph_keeps_its_blocks(&cache, || cache.trim());
            assert_eq!(
                (cache.trim(), cache.stats().held.current),
                (Size::kib(2), Size::kib(2))
            );
            // SAFETY: as above.
            unsafe { cache.release_captured() };
            assert_eq!(cache.trim(), Size::kib(2));
            context.synchronize().unwrap();
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_capture_survives_older_buffers_and_other_pools() {
    alone(|| {
        let context = context();
        let stream = context.new_stream().unwrap();
        let (pool, fill) = (
            Pool::new(Cuda::new(stream.clone())).unwrap(),
            Fill::new(&context),
        );
        let other = Pool::new(Cuda::new(context.default_stream())).unwrap();
        let mut older = pool.alloc::<u32>(4).unwrap();
        fill.launch(&stream, &mut older, 1, Duration::ZERO);
        let mut output = pool.alloc_zeros::<u32>(4).unwrap();

        let graph = capture(&stream, || {
            drop(older);
            drop(other.alloc::<u8>(1).unwrap());
            assert_eq!(other.trim(), Size::mib(2));
            fill.launch(&stream, &mut output, 7, Duration::ZERO);
        });
        graph.launch().unwrap();
        stream.synchronize().unwrap();
        let mut values = [0u32; 4];
        // SAFETY: the lengths agree and the stream is idle. This bypasses cudarc's events, which
        // cannot be waited for once they were recorded in a capture.
        unsafe { cudarc::driver::result::memcpy_dtoh_sync(&mut values, output.address()) }.unwrap();
        assert_eq!(values, [7; 4]);

        // A `CudaSlice` fares the same.
        // SAFETY: any bytes are a `u32`.
        let mut plain = unsafe { stream.alloc::<u32>(4) }.unwrap();
        let _graph = capture(&stream, || stream.memset_zeros(&mut plain).unwrap());
        let after_capture = |result: Result<_, _>| result.and_then(|_| stream.synchronize());
        assert_eq!(
            after_capture(stream.clone_dtoh(&output)),
            after_capture(stream.clone_dtoh(&plain))
        );
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_cannot_keep_the_address_of_host_values() {
    alone(|| {
        let context = untracked_context();
        let stream = context.new_stream().unwrap();
        let pool = Pool::new(Cuda::new(stream.clone())).unwrap();
        let mut buffer = pool.alloc_from(&[5u32; 4]).unwrap();
        let graph = capture(&stream, || {
            buffer.zero().unwrap();
            let refused = |result| matches!(result, Err(Error::Capturing { .. }));
            assert!(refused(buffer.write(&[1; 4])));
            assert!(refused(pool.alloc_from(&[1u32; 4]).map(drop)));
        });
        graph.launch().unwrap();
        assert_eq!(buffer.to_host().unwrap(), [0; 4]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_large_request_disturbs_a_capture_no_more_than_a_small_one() {
    alone(|| {
        let context = untracked_context();
        let [captured, other] = [(); 2].map(|()| context.new_stream().unwrap());
        let outcome = |stream: &Arc<CudaStream>, bytes| {
            let global = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            captured.begin_capture(global).unwrap();
            let is_met = Cuda::new(stream.clone()).alloc::<u8>(bytes).is_ok();
            _ = context.check_err();
            (
                is_met,
                captured.end_capture(CUgraphInstantiate_flags(0)).is_ok(),
            )
        };
        assert_eq!(outcome(&captured, 2 << 30), (true, true));
        assert_eq!(outcome(&other, 2 << 30), outcome(&other, 1 << 20));
    });
}
