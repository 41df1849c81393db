//! Graphs that are built by hand.

use std::mem::zeroed;
use std::ptr::null;

use cudarc::driver::sys::{self, CUgraphNodeType, CUstreamCaptureMode};
use gpu_guard_tests::verdict::*;

use super::calls::*;

fn new_graph() -> sys::CUgraph {
    output(|graph| unsafe { sys::cuGraphCreate(graph, 0) })
}

fn add(
    graph: sys::CUgraph,
    after: &[sys::CUgraphNode],
    node: &mut sys::CUgraphNodeParams,
) -> sys::CUgraphNode {
    let first = after.first().map_or(null(), std::ptr::from_ref);
    output(|added| unsafe {
        sys::cuGraphAddNode_v2(added, graph, first, null(), after.len(), node)
    })
}

fn node(kind: CUgraphNodeType) -> sys::CUgraphNodeParams {
    let mut node: sys::CUgraphNodeParams = unsafe { zeroed() };
    node.type_ = kind;
    node
}

driver_test! {
    fn allocation_and_free_nodes_count_when_they_are_added() {
        use_device(0);
        let graph = new_graph();
        let violation = comes_and_goes(SIZE, || {
            let mut block: sys::CUDA_MEM_ALLOC_NODE_PARAMS = unsafe { zeroed() };
            (block.poolProps, block.bytesize) = (pool_properties(), SIZE);
            let first = output(|node| unsafe { sys::cuGraphAddMemAllocNode(node, graph, null(), 0, &mut block) });
            output(|node| unsafe { sys::cuGraphAddMemFreeNode(node, graph, &first, 1, block.dptr) });
        });
        assert_eq!(violation.place.to_string(), "cuda:0");
    }
}

driver_test! {
    fn so_do_those_that_are_added_as_nodes_of_any_type() {
        use_device(0);
        let graph = new_graph();
        comes_and_goes(SIZE, || {
            let mut block = node(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC);
            block.__bindgen_anon_1.alloc.poolProps = pool_properties();
            block.__bindgen_anon_1.alloc.bytesize = SIZE;
            let first = add(graph, &[], &mut block);
            let mut free = node(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_FREE);
            free.__bindgen_anon_1.free.dptr = unsafe { block.__bindgen_anon_1.alloc.dptr };
            add(graph, &[first], &mut free);
        });
    }
}

driver_test! {
    fn the_captured_body_of_a_conditional_node_is_no_graph_of_its_own() {
        let (context, stream) = (use_device(0), new_stream());
        let report = train(no_growth(), |_| {
            let graph = new_graph();
            let mut branch = node(CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL);
            let fields = unsafe { &mut branch.__bindgen_anon_1.conditional };
            fields.handle = output(|handle| unsafe { sys::cuGraphConditionalHandleCreate(handle, graph, context, 0, 0) });
            (fields.size, fields.ctx) = (1, context);
            add(graph, &[], &mut branch);
            let body = unsafe { *branch.__bindgen_anon_1.conditional.phGraph_out };
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            ok(unsafe { sys::cuStreamBeginCaptureToGraph(stream, body, null(), null(), 0, mode) });
            output(|body| unsafe { sys::cuStreamEndCapture(stream, body) });
            ok(unsafe { sys::cuGraphDestroy(graph) });
        });
        assert_silent(&report);
        assert!(report.usage.iter().all(|it| it.live.get() == 0), "{report}");
    }
}

driver_test! {
    fn a_child_that_is_moved_ends_with_its_parent_and_one_that_is_cloned_does_not() {
        use sys::CUgraphChildGraphNodeOwnership::*;
        use_device(0);
        let nest = |ownership| train(no_growth(), |_| {
            let (parent, mut child) = (new_graph(), node(CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH));
            child.__bindgen_anon_1.graph.graph = new_graph();
            child.__bindgen_anon_1.graph.ownership = ownership;
            add(parent, &[], &mut child);
            ok(unsafe { sys::cuGraphDestroy(parent) });
        });
        assert_silent(&nest(CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE));
        assert_eq!(nest(CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE).violations.len(), 1);
    }
}
