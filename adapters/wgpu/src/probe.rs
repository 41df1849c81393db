//! Proves that a device's buffers and textures are logged, with a small one of each.

use std::cell::RefCell;

use log::LevelFilter;

use crate::records::{Event, Kind};
use crate::{Error, blocks, wgpu};

const LABEL: &str = "gpu-guard's probe";

thread_local! {
    /// The events of the probe that runs on this thread, if one does.
    static EVENTS: RefCell<Option<Vec<Event>>> = const { RefCell::new(None) };
}

/// Takes the events of this thread's probe, of which no guard is told, and gives any other back.
pub(crate) fn intercept(event: Event) -> Option<Event> {
    let taken = EVENTS.try_with(|it| it.borrow_mut().as_mut().map(|it| it.push(event.clone())));
    (taken != Ok(Some(()))).then_some(event)
}

pub(crate) struct Findings {
    pub has_counters: bool,
    /// The position of the same device among the others.
    pub same_as: Option<usize>,
}

pub(crate) fn run<'a>(
    device: &wgpu::Device,
    mut others: impl Iterator<Item = &'a wgpu::Device>,
) -> Result<Findings, Error> {
    EVENTS.set(Some(Vec::new()));
    let buffer = device.create_buffer(&wgpu::BufferDescriptor {
        label: Some(LABEL),
        size: 256,
        usage: wgpu::BufferUsages::MAP_WRITE,
        mapped_at_creation: false,
    });
    let texture = device.create_texture(&wgpu::TextureDescriptor {
        label: Some(LABEL),
        size: wgpu::Extent3d::default(),
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::Rgba8Unorm,
        usage: wgpu::TextureUsages::COPY_DST,
        view_formats: &[],
        #[cfg(not(feature = "_measured"))]
        texture_binding_view_dimension: None,
    });
    let counted = |it: &wgpu::Device| it.get_internal_counters().hal.buffer_memory.read();
    // Before wgpu 31, devices of two instances can be equal. But only one of them has the probe's buffer.
    let same_as =
        others.position(|it| it == device && (0..8).any(|_| counted(it) == counted(device)));
    let has_counters = counted(device) > 0;
    let is_understood =
        EVENTS.with_borrow(|it| blocks::understands(it.iter().flatten(), &buffer, &texture));
    drop((buffer, texture));

    let events = EVENTS.take().unwrap_or_default();
    verdict(&events, is_understood, log::STATIC_MAX_LEVEL)?;
    Ok(Findings {
        has_counters,
        same_as,
    })
}

/// `compiled_in` is the finest level of the records that the program has.
fn verdict(events: &[Event], is_understood: bool, compiled_in: LevelFilter) -> Result<(), Error> {
    let has_ended = |kind| {
        events
            .iter()
            .any(|it| matches!(it, Event::Dropped(of, _) if *of == kind))
            && events
                .iter()
                .any(|it| matches!(it, Event::Freeing(of, _) if *of == kind))
    };
    match is_understood && has_ended(Kind::Buffer) && has_ended(Kind::Texture) {
        true => Ok(()),
        false if compiled_in < LevelFilter::Trace => Err(Error::LogsCompiledOut),
        false => Err(Error::ProbeUnseen),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_with_no_records_fails_and_says_if_they_were_compiled_out() {
        let unseen = |level| verdict(&[], true, level);
        assert_eq!(unseen(LevelFilter::Debug), Err(Error::LogsCompiledOut));
        assert_eq!(unseen(LevelFilter::Trace), Err(Error::ProbeUnseen));
    }
}
