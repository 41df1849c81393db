//! The blocks of wgpu 31, whose sizes are those of their descriptors.
//!
//! That is exact on any thread and any back end, as the counters are not. The record of a new buffer or
//! texture ends in its address, so the object itself is read. That is sound only for a statement that
//! is known to log such an address. The probe finds those statements, by comparing what they log with
//! objects whose addresses it has. Records from any other, as of a second version of wgpu, are never followed.

use std::ptr;
use std::sync::{Arc, OnceLock};

use gpu_guard::{Place, Size, Tracker};

use crate::records::{Event, Handle, Kind, New, Statement};
use crate::wgpu::wgc::resource::{Buffer, Labeled, ParentDevice, Texture};
use crate::wgpu::{self, TextureFormat};

pub(crate) const NEEDS_COUNTERS: bool = false;

/// Those that log a new buffer and a new texture.
static STATEMENTS: OnceLock<[Statement; 2]> = OnceLock::new();

/// Finds the statements in the events that have made the probe's objects.
pub(crate) fn understands<'a>(
    events: impl Iterator<Item = &'a Event> + Clone,
    buffer: &wgpu::Buffer,
    texture: &wgpu::Texture,
) -> bool {
    let find = |kind, address: Option<usize>| {
        events.clone().find_map(|event| match event {
            Event::New(new) if (new.kind, new.handle) == (kind, Handle::Address(address?)) => {
                Some(new.statement)
            }
            _ => None,
        })
    };
    // SAFETY: only the address of the inner buffer is used.
    let buffer = unsafe { buffer.as_core() }.map(|it| Arc::as_ptr(&it).addr());
    let texture = texture.as_core().map(|it| Arc::as_ptr(&it).addr());
    let found = find(Kind::Buffer, buffer).zip(find(Kind::Texture, texture));
    found.is_some_and(|found| *STATEMENTS.get_or_init(|| found.into()) == [found.0, found.1])
}

pub(crate) struct Blocks {
    /// The address of wgpu-core's device.
    device: Option<usize>,
    tracker: Tracker,
    place: Place,
}

impl Blocks {
    pub fn new(device: &wgpu::Device, tracker: Tracker, place: Place) -> Self {
        let device = device.as_core().map(|it| Arc::as_ptr(&it).addr());
        Self {
            device,
            tracker,
            place,
        }
    }

    /// Returns the size of the buffer that the event has made on this device. The event must be that
    /// of a record which is being logged.
    pub fn note(&self, event: &Event) -> Size {
        match event {
            Event::New(new) => return self.add(new).unwrap_or_default(),
            Event::Dropped(_, Handle::Address(address))
            | Event::Destroyed(_, Handle::Address(address)) => self.tracker.freed(*address as u64),
            _ => {}
        }
        Size::ZERO
    }

    fn add(&self, new: &New) -> Option<Size> {
        let (Handle::Address(address), [of_buffers, of_textures]) =
            (new.handle, *STATEMENTS.get()?)
        else {
            return None;
        };
        if new.statement == of_buffers {
            // SAFETY: the probe saw this statement log the address of a `Buffer`, which it holds meanwhile.
            let buffer: &Buffer = unsafe { &*ptr::with_exposed_provenance(address) };
            // A descriptor that fails validation still gives an object, which has no memory.
            buffer.check_is_valid().ok()?;
            return self.report(buffer, Size::bytes(buffer.size()));
        }
        if new.statement == of_textures {
            // SAFETY: the same holds for this statement and a `Texture`.
            let texture: &Texture = unsafe { &*ptr::with_exposed_provenance(address) };
            texture.check_valid().ok()?;
            self.report(texture, footprint(texture.descriptor()));
        }
        None
    }

    /// Reports a buffer or a texture if it is this device's.
    fn report(&self, resource: &impl ParentDevice, size: Size) -> Option<Size> {
        (Some(Arc::as_ptr(resource.device()).addr()) == self.device).then(|| {
            let (id, label) = (
                ptr::from_ref(resource).addr() as u64,
                Labeled::label(resource),
            );
            self.tracker
                .allocated_with_label(id, size, self.place, label);
            size
        })
    }
}

fn footprint<L, V>(descriptor: &wgpu::wgt::TextureDescriptor<L, V>) -> Size {
    let bytes = descriptor.theoretical_memory_footprint() * u64::from(descriptor.sample_count);
    Size::bytes(match descriptor.format {
        // wgpu gives each pixel of these formats the colour that four pixels share.
        TextureFormat::NV12 | TextureFormat::P010 => bytes / 2,
        _ => bytes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_of_video_has_one_and_a_half_samples_a_pixel() {
        let frame = |format| wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d {
                width: 1024,
                height: 1024,
                depth_or_array_layers: 1,
            },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage: wgpu::TextureUsages::TEXTURE_BINDING,
            view_formats: &[],
            texture_binding_view_dimension: None,
        };
        assert_eq!(footprint(&frame(TextureFormat::NV12)), Size::kib(1536));
        assert_eq!(footprint(&frame(TextureFormat::P010)), Size::mib(3));
    }
}
