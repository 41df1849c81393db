//! Names, files and lines for return addresses.

use std::path::{Component, Path, PathBuf};

use super::origin;
use crate::model::Frame;

pub(super) type ReturnAddress = usize;

/// The calls that were inlined at an address, and then the function that holds it.
pub(super) fn resolve(address: ReturnAddress) -> Vec<Frame> {
    let binary = Binary::holding(address);
    let name = binary.as_ref().map(Binary::name);
    let shared = (binary.as_ref()).and_then(|it| origin::system_library(&it.path));
    let mut frames = Vec::new();
    // These libraries are huge and have no debug information: the loader knows as much.
    if shared.is_none() {
        backtrace::resolve(address as *mut _, |symbol| {
            let Some(function) = symbol.name() else {
                return;
            };
            let (function, file) = (format!("{function:#}"), symbol.filename());
            frames.push(Frame {
                library: origin::library(&function, file, name),
                function: without_generics(function),
                file: file.map(normalised),
                line: symbol.lineno().filter(|&line| line > 0),
                column: symbol.colno().filter(|&column| column > 0),
            });
        });
    }
    if frames.is_empty() {
        let library = shared.unwrap_or(Frame::UNKNOWN_CODE).to_owned();
        let function = match &binary {
            Some(it) => match &it.symbol {
                Some(name) => format!("{:#}", backtrace::SymbolName::new(name.as_bytes())),
                None => format!("{}+{:#x}", it.name(), it.offset),
            },
            None => format!("{address:#x}"),
        };
        frames.push(Frame {
            function,
            library: Some(library),
            ..Frame::default()
        });
    }
    frames
}

/// An inlined function's bare name comes with its type arguments, which can run to pages.
fn without_generics(mut function: String) -> String {
    if let Some((name, _)) = function.split_once('<')
        && !name.is_empty()
        && !name.contains("::")
    {
        function.truncate(name.len());
    }
    function
}

/// Resolves the `..` that a `#[path]` attribute leaves.
fn normalised(file: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in file.components() {
        if !(part == Component::ParentDir && path.file_name().is_some() && path.pop()) {
            path.push(part);
        }
    }
    path
}

/// What the dynamic loader knows of an address.
struct Binary {
    path: String,
    offset: usize,
    symbol: Option<String>,
}

impl Binary {
    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    #[cfg(unix)]
    fn holding(address: ReturnAddress) -> Option<Self> {
        let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` takes any address, and fills in the record if it returns non-zero.
        let info = unsafe {
            (libc::dladdr(address as *const _, info.as_mut_ptr()) != 0)
                .then(|| info.assume_init())?
        };
        let text = |text: *const libc::c_char| {
            // SAFETY: the loader's strings are null or terminated.
            (!text.is_null()).then(|| unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy())
        };
        Some(Self {
            path: text(info.dli_fname)?.into_owned(),
            offset: address.wrapping_sub(info.dli_fbase as usize),
            symbol: text(info.dli_sname).map(Into::into),
        })
    }

    #[cfg(not(unix))]
    fn holding(_: ReturnAddress) -> Option<Self> {
        None
    }
}
