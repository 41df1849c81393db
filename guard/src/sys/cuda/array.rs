//! The sizes of CUDA arrays.

use std::ffi::c_uint;

use crate::model::Size;

/// `CUDA_ARRAY3D_` `LAYERED | CUBEMAP`, whose depth no mipmap level halves.
const STACKED: c_uint = 0x01 | 0x04;
/// `SPARSE | DEFERRED_MAPPING`, whose memory comes from `cuMemCreate`.
const UNBACKED: c_uint = 0x40 | 0x80;

pub(super) const MOST_LEVELS: c_uint = 64;

/// A `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
pub(crate) struct FlatDescriptor {
    extent: [u64; 2],
    format: c_uint,
    channels: c_uint,
}

/// A `CUDA_ARRAY3D_DESCRIPTOR`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Descriptor {
    extent: [u64; 3],
    format: c_uint,
    channels: c_uint,
    flags: c_uint,
}

impl From<FlatDescriptor> for Descriptor {
    fn from(flat: FlatDescriptor) -> Self {
        Self {
            extent: [flat.extent[0], flat.extent[1], 1],
            format: flat.format,
            channels: flat.channels,
            flags: 0,
        }
    }
}

impl Descriptor {
    /// The bytes of the elements of that many mipmap levels, without the driver's padding.
    pub fn size(&self, levels: c_uint) -> Size {
        if self.flags & UNBACKED != 0 {
            return Size::ZERO;
        }
        let channel = match self.format {
            0x03 | 0x0a | 0x20 => 4, // 32-bit integers and floats
            0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2, // 16-bit ones, plain or normalised
            _ => 1,
        };
        let sizes = (0..levels.clamp(1, MOST_LEVELS)).map(|level| {
            let mut extent = self.extent.map(|length| length >> level);
            if self.flags & STACKED != 0 {
                extent[2] = self.extent[2];
            }
            let factors = extent.into_iter().chain([self.channels.into(), channel]);
            Size::bytes(factors.fold(1, |bytes, factor| factor.max(1).saturating_mul(bytes)))
        });
        sizes.sum()
    }
}
