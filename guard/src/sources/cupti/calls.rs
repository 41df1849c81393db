//! The driver calls that are watched, and how to read their parameters.
//!
//! One function has several callback ids: `_v2` and `_ptsz` forms, and sometimes both the old and
//! the new one. The numbers are from `cupti_driver_cbid.h`. The forms with 32-bit sizes, which no
//! program built since CUDA 3.2 calls, are left out.

use std::ffi::{c_int, c_uint, c_void};

use crate::model::{Layer, Memory, Place, Size};
use crate::sys::cuda::array::{Descriptor, FlatDescriptor};
use crate::sys::cupti::CallbackId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// `(pointer*, size, ..)`
    Plain(Memory),
    /// `(pointer*, size, [pool,] stream)`
    Async {
        from_pool: bool,
        per_thread: bool,
    },
    /// `(pointer*, pitch*, width, height, ..)`
    Pitched,
    /// `(pointer, size, ..)`
    Register,
    /// `(handle*, descriptor*, [levels])`
    Array(Shape),
    /// `(handle*, size, properties*, ..)`
    Physical,
    /// `(pointer* or handle*, ..)`, for memory that another process or API owns.
    Import,
    /// `(handle*, ..)`
    Graph(Layer),
    /// `(handle*, ..)`
    Create(Object),
    /// `(handle)`
    Destroy(Object),
    /// `(node*, graph, dependencies*, count, allocation*)`
    AllocationNode,
    /// `(node*, graph, dependencies*, count, pointer)`
    FreeNode,
    /// A node of any type, which the parameter at that position describes.
    AnyNode(usize),
    /// `(pointer or handle, ..)`
    Free(Freed),
    Release,
    Retain,
    /// `(pointer, size, offset, handle, ..)`
    Map,
    /// `(pointer, size)`
    Unmap,
    /// `(mappings*, count, ..)`
    MapArrays,
    /// `(stream, ..)`
    BeginCapture {
        per_thread: bool,
        makes_graph: bool,
    },
    /// `(stream, graph*)`
    EndCapture {
        per_thread: bool,
    },
    /// `(pool*, properties*)`
    CreatePool,
    /// `(pool)`
    DestroyPool,
}

/// An object of the driver that is counted, other than a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Object {
    /// With the offset of the device among the parameters of the call that creates it.
    Context(usize),
    Module,
    /// Unlike a module, it belongs to no context.
    Library,
    Stream,
    Event,
    Texture,
    Surface,
}

impl Object {
    pub fn layer(self) -> Layer {
        match self {
            Self::Context(_) => Layer::Contexts,
            Self::Module | Self::Library => Layer::Modules,
            Self::Stream => Layer::Streams,
            Self::Event => Layer::Events,
            Self::Texture | Self::Surface => Layer::Textures,
        }
    }

    /// Its address among the live blocks. Most handles are pointers, but each context numbers its own textures.
    pub fn address(self, handle: u64, context: u32) -> u64 {
        let numbered = |tag: u64| handle ^ (tag << 62 | u64::from(context) << 32);
        match self {
            Self::Texture => numbered(2),
            Self::Surface => numbered(3),
            _ => handle,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Flat,
    Deep,
    Mipmapped,
}

/// What a call frees, which decides how to ask for its size if it is from before the watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freed {
    Pointer,
    Array,
    MipmappedArray,
    Graph(Layer),
}

pub(super) const ALLOC_ASYNC: CallbackId = 598;
pub(super) const FREE_ASYNC: CallbackId = 600;
/// `cuDeviceGetCount`, which the guard calls to find out whether callbacks still come.
pub(super) const HEARTBEAT: CallbackId = 4;

/// `cuEventCreate` and `cuEventDestroy`, which are watched only at times.
pub(super) const OF_EVENTS: [CallbackId; 3] = [118, 122, 325];

/// `cuLaunchKernel` and its kin, `cuGraphLaunch`, and the calls that synchronise or copy to the host. They show a
/// program's work where no loop is marked.
pub(super) const LAUNCHES: [CallbackId; 6] = [307, 442, 477, 478, 652, 653];
pub(super) const GRAPH_LAUNCHES: [CallbackId; 2] = [514, 515];
pub(super) const WAITS: [CallbackId; 9] = [17, 121, 126, 278, 279, 398, 422, 440, 800];

macro_rules! watched {
    ($($($id:literal)|+ => $kind:expr,)*) => {
        pub(super) const WATCHED: &[CallbackId] = &[$($($id,)+)* HEARTBEAT];

        #[inline]
        pub(super) fn kind(id: CallbackId) -> Option<Kind> {
            match id {
                $($($id)|+ => Some($kind),)*
                118 => Some(Kind::Create(Object::Event)),
                122 | 325 => Some(Kind::Destroy(Object::Event)),
                _ => None,
            }
        }
    };
}

watched! {
    243 => Kind::Plain(Memory::Device), // cuMemAlloc
    39 | 271 | 294 => Kind::Plain(Memory::Pinned), // cuMemHostAlloc, cuMemAllocHost
    371 => Kind::Plain(Memory::Managed), // cuMemAllocManaged
    598 => Kind::Async { from_pool: false, per_thread: false }, // cuMemAllocAsync
    599 => Kind::Async { from_pool: false, per_thread: true },
    611 => Kind::Async { from_pool: true, per_thread: false }, // cuMemAllocFromPoolAsync
    612 => Kind::Async { from_pool: true, per_thread: true },
    244 => Kind::Pitched, // cuMemAllocPitch
    301 | 379 => Kind::Register, // cuMemHostRegister
    272 => Kind::Array(Shape::Flat), // cuArrayCreate
    274 => Kind::Array(Shape::Deep), // cuArray3DCreate
    347 => Kind::Array(Shape::Mipmapped), // cuMipmappedArrayCreate
    549 => Kind::Physical, // cuMemCreate
    486 | 487 | 616 => Kind::Import, // cuExternalMemoryGetMapped*, cuMemPoolImportPointer
    501 | 523 => Kind::Graph(Layer::Graphs), // cuGraphCreate, cuGraphClone
    513 | 578 | 643 | 656 | 657 => Kind::Graph(Layer::ExecutableGraphs), // cuGraphInstantiate*
    638 => Kind::AllocationNode, // cuGraphAddMemAllocNode
    639 => Kind::FreeNode, // cuGraphAddMemFreeNode
    712 => Kind::AnyNode(4), // cuGraphAddNode
    723 | 863 => Kind::AnyNode(5),
    // cuMemFreeHost, cuMemFree, cuMemHostUnregister, cuMemFreeAsync
    38 | 245 | 302 | 600 | 601 => Kind::Free(Freed::Pointer),
    89 => Kind::Free(Freed::Array), // cuArrayDestroy
    349 => Kind::Free(Freed::MipmappedArray), // cuMipmappedArrayDestroy
    516 => Kind::Free(Freed::Graph(Layer::ExecutableGraphs)), // cuGraphExecDestroy
    517 => Kind::Free(Freed::Graph(Layer::Graphs)), // cuGraphDestroy
    550 => Kind::Release, // cuMemRelease
    565 => Kind::Retain, // cuMemRetainAllocationHandle
    551 => Kind::Map, // cuMemMap
    552 => Kind::Unmap, // cuMemUnmap
    584 | 585 => Kind::MapArrays, // cuMemMapArrayAsync
    495 | 539 => Kind::BeginCapture { per_thread: false, makes_graph: true }, // cuStreamBeginCapture
    496 | 540 => Kind::BeginCapture { per_thread: true, makes_graph: true },
    // cuStreamBeginCaptureToGraph, which fills the body of a conditional node, and cuStreamBeginRecaptureToGraph
    720 | 846 => Kind::BeginCapture { per_thread: false, makes_graph: false },
    721 | 847 => Kind::BeginCapture { per_thread: true, makes_graph: false },
    497 => Kind::EndCapture { per_thread: false }, // cuStreamEndCapture
    498 => Kind::EndCapture { per_thread: true },
    607 => Kind::CreatePool, // cuMemPoolCreate
    608 => Kind::DestroyPool, // cuMemPoolDestroy
    10 | 235 => Kind::Create(Object::Context(12)), // cuCtxCreate
    645 => Kind::Create(Object::Context(24)),
    757 => Kind::Create(Object::Context(20)),
    743 => Kind::Create(Object::Context(16)), // cuGreenCtxCreate
    11 | 322 | 744 => Kind::Destroy(Object::Context(0)), // cuCtxDestroy, cuGreenCtxDestroy
    18 | 21 => Kind::Create(Object::Module), // cuModuleLoad, cuModuleLoadFatBinary
    19 | 20 => Kind::Create(Object::Module), // cuModuleLoadData*
    22 => Kind::Destroy(Object::Module), // cuModuleUnload
    678 | 679 => Kind::Create(Object::Library), // cuLibraryLoad*
    680 => Kind::Destroy(Object::Library), // cuLibraryUnload
    124 | 367 | 758 => Kind::Create(Object::Stream), // cuStreamCreate*, cuGreenCtxStreamCreate
    127 | 326 => Kind::Destroy(Object::Stream), // cuStreamDestroy
    339 => Kind::Create(Object::Texture), // cuTexObjectCreate
    340 => Kind::Destroy(Object::Texture), // cuTexObjectDestroy
    343 => Kind::Create(Object::Surface), // cuSurfObjectCreate
    344 => Kind::Destroy(Object::Surface), // cuSurfObjectDestroy
}

/// How both `CUmemAllocationProp` and `CUmemPoolProps` begin.
#[repr(C)]
pub(super) struct Properties {
    allocation_type: c_int,
    _handle_types: c_int,
    location_type: c_int,
    location: [u8; 4],
}

impl Properties {
    /// `None` for a type of location that names no place, or is newer than this code.
    pub fn place(&self) -> Option<Place> {
        const MANAGED: c_int = 2;
        const DEVICE: c_int = 1;
        const HOST: c_int = 2;
        const HOST_NUMA_CURRENT: c_int = 4;
        const DEVICE_LOCALITY_DOMAIN: c_int = 6;
        Some(match self.location_type {
            _ if self.allocation_type == MANAGED => Place::host(Memory::Managed),
            DEVICE => Place::device(c_int::from_ne_bytes(self.location).try_into().ok()?),
            HOST..=HOST_NUMA_CURRENT => Place::host(Memory::Pinned),
            DEVICE_LOCALITY_DOMAIN => Place::device(self.location[0].into()),
            _ => return None,
        })
    }
}

/// A `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
pub(super) struct NodeAllocation {
    pub properties: Properties,
    _rest_of_properties_and_access: std::mem::MaybeUninit<[u64; 11]>,
    pub bytes: u64,
    pub address: u64,
}

/// A node that has been added to a graph, if it is about memory.
pub(super) enum MemoryNode {
    Allocation(NodeAllocation),
    Free(u64),
    /// A graph that has been moved into its parent, and ends with that.
    MovedGraph(u64),
}

/// A call's parameters. Each that is read by its index, and each before it, starts a 64-bit word.
#[derive(Clone, Copy)]
pub(super) struct Parameters(*const u64);

impl Parameters {
    /// # Safety
    /// Each method is used only as the call's [`Kind`] lays its parameters out, and those that
    /// follow a pointer only after the driver has accepted it.
    pub unsafe fn new(parameters: *const c_void) -> Self {
        Self(parameters.cast())
    }

    /// A parameter that fills its word.
    pub fn word(self, index: usize) -> u64 {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.add(index).read() }
    }

    /// A parameter of 32 bits, by its offset in bytes.
    pub fn half_word(self, offset: usize) -> c_uint {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.byte_add(offset).cast::<c_uint>().read() }
    }

    fn behind<T>(self, index: usize) -> Option<T> {
        self.field(index, 0)
    }

    fn field<T>(self, index: usize, offset: usize) -> Option<T> {
        let pointer = self.word(index) as *const T;
        // SAFETY: the promise made to `new`: the driver has just used this pointer.
        (!pointer.is_null()).then(|| unsafe { pointer.byte_add(offset).read_unaligned() })
    }

    /// What the call wrote through a parameter.
    pub fn output(self, index: usize) -> u64 {
        self.behind(index).unwrap_or(0)
    }

    /// The place that a parameter's [`Properties`] name.
    pub fn place(self, index: usize) -> Option<Place> {
        self.behind::<Properties>(index)?.place()
    }

    #[cold]
    pub fn array_size(self, shape: Shape) -> Option<Size> {
        Some(match shape {
            Shape::Flat => Descriptor::from(self.behind::<FlatDescriptor>(1)?).size(1),
            Shape::Deep => self.behind::<Descriptor>(1)?.size(1),
            Shape::Mipmapped => self.behind::<Descriptor>(1)?.size(self.half_word(16)),
        })
    }

    /// Each array of a list of `CUarrayMapInfo`, with the block that it maps, or `None` if it unmaps.
    pub fn array_mappings(self) -> impl Iterator<Item = (u64, Option<u64>)> {
        // The size of an entry, and where its fields are.
        const ENTRY: usize = 96;
        const ARRAY: usize = 8;
        const OPERATION: usize = 56;
        const BLOCK: usize = 64;
        const MAP: c_int = 1;
        (0..self.half_word(8) as usize).filter_map(move |index| {
            let maps = self.field(0, index * ENTRY + OPERATION) == Some(MAP);
            let block = self.field(0, index * ENTRY + BLOCK).filter(|_| maps);
            Some((self.field(0, index * ENTRY + ARRAY)?, block))
        })
    }

    #[cold]
    pub fn memory_node(self, kind: Kind) -> Option<MemoryNode> {
        // In a `CUgraphNodeParams`: the types, a child's ownership, and where the fields of any type begin.
        const CHILD_GRAPH: c_int = 4;
        const MOVED: c_int = 1;
        const ALLOCATION: c_int = 10;
        const FREE: c_int = 11;
        const FIELDS: usize = 16;
        match kind {
            Kind::AllocationNode => self.behind(4).map(MemoryNode::Allocation),
            Kind::FreeNode => Some(MemoryNode::Free(self.word(4))),
            Kind::AnyNode(index) => match self.behind(index)? {
                ALLOCATION => self.field(index, FIELDS).map(MemoryNode::Allocation),
                FREE => self.field(index, FIELDS).map(MemoryNode::Free),
                CHILD_GRAPH if self.field(index, FIELDS + 8) == Some(MOVED) => {
                    self.field(index, FIELDS).map(MemoryNode::MovedGraph)
                }
                _ => None,
            },
            _ => None,
        }
    }
}
