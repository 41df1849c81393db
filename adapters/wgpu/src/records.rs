//! What wgpu-core's log records mean. Their words are the same in each version of wgpu.

use log::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Buffer,
    Texture,
}

/// How a record names a buffer or a texture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Handle {
    /// The index of its id, which is used again once the program has dropped it.
    Index(u32),
    Address(usize),
}

/// A log statement, by its file and line.
pub(crate) type Statement = (&'static str, u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct New {
    pub kind: Kind,
    pub handle: Handle,
    pub label: Label,
    /// Whether it is a buffer that is mapped at its creation, which may have taken staging too.
    pub is_mapped: bool,
    pub statement: Statement,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// Its memory has been allocated.
    New(New),
    /// Before wgpu 31, a view, a bind group or a submission may keep its memory after this.
    Dropped(Kind, Handle),
    Destroyed(Kind, Handle),
    /// Its memory is about to be freed.
    Freeing(Kind, Label),
    /// A write to the queue is about to allocate its staging.
    Write,
    Submit,
    FreeingStaging,
    /// Something else, which may be about to change the counters.
    Other,
}

/// A label with Rust's escapes, as most records have it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Label(pub String);

impl Label {
    pub fn escape(plain: &str) -> Self {
        Self::in_quotes(&format!("{plain:?}")).unwrap_or_default()
    }

    fn in_quotes(text: &str) -> Option<Self> {
        Some(Self(text.strip_prefix('"')?.strip_suffix('"')?.to_owned()))
    }
}

pub(crate) fn read(record: &Record) -> Option<Event> {
    let module = record.module_path()?.strip_prefix("wgpu_core::")?;
    if module != "resource" && !module.starts_with("device::") {
        return None;
    }
    let statement = (record.file_static()?, record.line()?);
    let event = match record.args().as_str() {
        Some(text) => parse(text, statement),
        None => parse(&record.args().to_string(), statement),
    };
    Some(event.unwrap_or(Event::Other))
}

fn parse(text: &str, statement: Statement) -> Option<Event> {
    let new = |kind, label, is_mapped| {
        Some(Event::New(New {
            kind,
            handle: last_handle(text)?,
            label,
            is_mapped,
            statement,
        }))
    };
    if let Some(rest) = text.strip_prefix("Device::create_buffer(") {
        let all = rest.rsplit_once(") -> ")?.0;
        let label = all.strip_suffix(", mapped_at_creation");
        return new(
            Kind::Buffer,
            Label::in_quotes(label.unwrap_or(all))?,
            label.is_some(),
        );
    }
    if let Some(rest) = text.strip_prefix("Device::create_texture(") {
        let label = rest
            .split_once("label: ")?
            .1
            .rsplit_once(", size: ")?
            .0
            .strip_prefix("Some(");
        let label = label.and_then(|it| Label::in_quotes(it.strip_suffix(')')?));
        return new(Kind::Texture, label.unwrap_or_default(), false);
    }
    if let Some((kind, rest)) = text.strip_prefix("Destroy raw ").and_then(kind) {
        let label = match rest.strip_prefix(" (destroyed) ") {
            Some(quoted) => Label::in_quotes(quoted)?,
            None => Label::escape(rest.strip_prefix(" with '")?.strip_suffix("' label")?),
        };
        return Some(Event::Freeing(kind, label));
    }
    Some(match text {
        "Queue::write_buffer" | "Queue::write_texture" | "Queue::create_staging_buffer" => {
            Event::Write
        }
        "Queue::submit" => Event::Submit,
        "Destroy raw StagingBuffer" => Event::FreeingStaging,
        _ => match kind(text).and_then(|(kind, rest)| Some((kind, rest.split_once(' ')?.0)))? {
            (kind, "::drop") => Event::Dropped(kind, last_handle(text)?),
            (kind, "::destroy") => Event::Destroyed(kind, last_handle(text)?),
            _ => Event::Other,
        },
    })
}

/// The kind that a text starts with, and the rest of it.
fn kind(text: &str) -> Option<(Kind, &str)> {
    let buffer = text.strip_prefix("Buffer").map(|rest| (Kind::Buffer, rest));
    buffer.or(text
        .strip_prefix("Texture")
        .map(|rest| (Kind::Texture, rest)))
}

fn last_handle(text: &str) -> Option<Handle> {
    let word = text.rsplit_once(' ')?.1;
    Some(match word.strip_prefix("0x") {
        Some(digits) => Handle::Address(usize::from_str_radix(digits, 16).ok()?),
        None => Handle::Index(word.split_once("Id(")?.1.split_once(',')?.0.parse().ok()?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(text: &str) -> Option<Event> {
        parse(text, ("", 0))
    }

    #[test]
    fn a_label_is_the_same_in_each_record_whatever_it_holds() {
        let plain = "a\") -> 0x10, mapped_at_creation' label\n, size: (";
        let label = Label::escape(plain);
        for text in [
            format!("Device::create_buffer({plain:?}) -> Id(3,1)"),
            format!(
                "Device::create_texture(TextureDescriptor {{ label: Some({plain:?}), size: (1, 1, 1) }}) -> TextureId(3,9)"
            ),
        ] {
            let Some(Event::New(new)) = event(&text) else {
                panic!("{text}")
            };
            assert_eq!(
                (new.handle, &new.label, new.is_mapped),
                (Handle::Index(3), &label, false)
            );
        }
        for text in [
            format!("Destroy raw Buffer with '{plain}' label"),
            format!("Destroy raw Buffer (destroyed) {plain:?}"),
        ] {
            assert_eq!(
                event(&text),
                Some(Event::Freeing(Kind::Buffer, label.clone()))
            );
        }
    }

    #[test]
    fn a_view_is_not_its_texture() {
        assert_eq!(event("Destroy raw TextureView with 'a' label"), None);
        assert_eq!(event("TextureView::drop 0x10"), Some(Event::Other));
        let dropped = Event::Dropped(Kind::Texture, Handle::Address(16));
        assert_eq!(event("Texture::drop 0x10"), Some(dropped));
    }
}
