//! Loads CUPTI and subscribes to driver calls through it.

mod refusal;
mod search;

use std::env;
use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use libloading::Library;

use super::cuda::{Driver, Handle, Status};
pub(crate) use refusal::{Code, Refusal};

/// A `CUpti_CallbackDomain`.
pub(crate) type Domain = c_int;
pub(crate) const DRIVER_API: Domain = 1;
/// Only the start and the end of a context are subscribed to. Their data starts with the context.
pub(crate) const RESOURCE: Domain = 3;
const CONTEXT_STARTS: CallbackId = 1;
pub(crate) const CONTEXT_ENDS: CallbackId = 2;
/// CUPTI's reports on itself. Only fatal errors are subscribed to.
pub(crate) const STATE: Domain = 6;
const FATAL_ERROR: CallbackId = 1;

const DISABLED_BY_A_PROFILER: Code = 23;
const ALREADY_SUBSCRIBED: Code = 39;

/// The first version in which subscribers can share CUPTI.
const SHARES: u32 = 130_300;

/// A `CUpti_driver_api_trace_cbid`. The numbers are the same in every version.
pub(crate) type CallbackId = u32;

/// A `CUpti_CallbackData`.
#[repr(C)]
pub(crate) struct Call {
    /// 0 on entry, 1 on exit.
    pub site: c_int,
    _function: *const c_char,
    pub parameters: *const c_void,
    status: *const Status,
    _symbol: *const c_char,
    /// The calling thread's, or null.
    pub context: Handle,
    /// Unlike its handle, this is never given to another context.
    pub context_id: u32,
    /// The subscriber's own, from entry to exit.
    pub scratch: *mut u64,
}

impl Call {
    /// The call's result, at its exit.
    #[inline]
    pub fn status(&self) -> Option<Status> {
        // SAFETY: at the exit, CUPTI has set the pointer.
        (self.site != 0).then(|| unsafe { self.status.as_ref() }.copied())?
    }

    #[inline]
    pub fn has_succeeded(&self) -> bool {
        self.status() == Some(Status::SUCCESS)
    }
}

/// Its data is a [`Call`] in the driver's domain, and starts with a [`Code`] in the state domain.
pub(crate) type Callback =
    unsafe extern "system" fn(*mut c_void, Domain, CallbackId, *const c_void);

type SubscribeShared =
    unsafe extern "system" fn(*mut Handle, Callback, *mut c_void, *mut SubscriberOptions) -> Code;

/// A `CUpti_SubscriberParams`.
#[repr(C)]
struct SubscriberOptions {
    size: usize,
    name: *const c_char,
    rival_name: *mut c_char,
    rival_name_size: usize,
    allows_others: u8,
    padding: [u8; 7],
}

/// Why there is no subscription. The message ends with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CuptiError {
    #[error(
        "CUPTI was not found. Install it with the CUDA toolkit, conda's `cuda-cupti` or pip's \
         `{}`, and name its library in `GPU_GUARD_CUPTI` if it is somewhere unusual",
        pip_package(*driver_major)
    )]
    Missing { driver_major: u32 },
    #[error(
        "CUPTI is taken by another tool, such as a profiler or compute-sanitizer. Run without that tool"
    )]
    Taken,
    #[error(
        "CUPTI could not be used from {} ({cause}). Name a CUPTI library that suits the driver in `GPU_GUARD_CUPTI`",
        path.display()
    )]
    Unusable { path: PathBuf, cause: String },
    #[error("CUPTI cannot be used here: {0}. To have it, {remedy}", remedy = .0.remedy())]
    Refused(#[from] Refusal),
}

/// The package on PyPI whose CUPTI suits a driver.
pub(crate) fn pip_package(driver_major: u32) -> String {
    match driver_major {
        13.. => "nvidia-cuda-cupti".to_owned(),
        major => format!("nvidia-cuda-cupti-cu{major}"),
    }
}

/// A copy of CUPTI. It stays loaded, since unloading it is not safe once it has been called.
pub(crate) struct Cupti {
    pub path: PathBuf,
    version: u32,
    subscribe: unsafe extern "system" fn(*mut Handle, Callback, *mut c_void) -> Code,
    subscribe_v2: Option<SubscribeShared>,
    enable: unsafe extern "system" fn(u32, Handle, Domain, CallbackId) -> Code,
    unsubscribe: unsafe extern "system" fn(Handle) -> Code,
}

/// Dropping this does not end the subscription, since CUPTI may have ended it already.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub cupti: &'static Cupti,
    subscriber: Handle,
}

// SAFETY: CUPTI takes a subscriber's handle on any thread.
unsafe impl Send for Subscription {}

/// Finds CUPTI, and has it call `callback` on entry to and exit from each of the driver calls.
pub(crate) fn subscribe(
    driver: &Driver,
    callback: Callback,
    calls: &[CallbackId],
) -> Result<Subscription, CuptiError> {
    refusal::before_subscribing(Path::new("/"))?;
    let driver_major = driver.major_version().unwrap_or(13);
    let named = env::var_os("GPU_GUARD_CUPTI")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    let candidates: Box<dyn Iterator<Item = PathBuf>> = match &named {
        Some(path) => Box::new(std::iter::once(path.clone())),
        None => Box::new(search::candidates(driver_major)),
    };
    let mut failure = None;
    for path in candidates {
        // SAFETY: loading CUPTI runs only its own initialisers.
        let error = match unsafe { Library::new(&path) } {
            Ok(library) => {
                let cupti = Cupti::bind(library, &path).map_err(|error| unusable(&path, &error));
                match cupti.and_then(|cupti| cupti.subscribe(callback, calls)) {
                    Err(error @ CuptiError::Unusable { .. }) => error,
                    answer => return answer,
                }
            }
            Err(error) if named.is_some() => unusable(&path, &error),
            Err(_) => continue,
        };
        failure.get_or_insert(error);
    }
    Err(failure.unwrap_or(CuptiError::Missing { driver_major }))
}

/// Finds out whether [`subscribe`] would succeed, and leaves CUPTI free for others.
#[cfg(feature = "system")]
pub(crate) fn probe(driver: &Driver) -> Result<&'static Cupti, CuptiError> {
    unsafe extern "system" fn ignore(_: *mut c_void, _: Domain, _: CallbackId, _: *const c_void) {}
    subscribe(driver, ignore, &[]).map(Subscription::end)
}

fn unusable(path: &Path, error: &dyn std::error::Error) -> CuptiError {
    CuptiError::Unusable {
        path: path.to_owned(),
        cause: error.source().unwrap_or(error).to_string(),
    }
}

impl Cupti {
    fn bind(library: Library, path: &Path) -> Result<&'static Self, libloading::Error> {
        type Version = unsafe extern "system" fn(*mut u32) -> Code;
        let (library, mut version) = (Box::leak(Box::new(library)), 0);
        // SAFETY: the signatures are those of CUPTI's headers, and the pointer is to a live local.
        let cupti = unsafe {
            library.get::<Version>("cuptiGetVersion")?(&mut version);
            Self {
                path: path.to_owned(),
                version,
                subscribe: *library.get("cuptiSubscribe")?,
                subscribe_v2: library.get("cuptiSubscribe_v2").ok().map(|it| *it),
                enable: *library.get("cuptiEnableCallback")?,
                unsubscribe: *library.get("cuptiUnsubscribe")?,
            }
        };
        Ok(Box::leak(Box::new(cupti)))
    }

    /// Such as `13.0`. Before CUDA 13, the number counted revisions of the API.
    pub fn version(&self) -> String {
        match self.version {
            version @ 130_000.. => format!("{}.{}", version / 10_000, version / 100 % 100),
            revision => format!("API {revision}"),
        }
    }

    pub fn subscribe(
        &'static self,
        callback: Callback,
        calls: &[CallbackId],
    ) -> Result<Subscription, CuptiError> {
        let refused = |code| match (code, Refusal::of(code)) {
            (_, Some(refusal)) => refusal.into(),
            (ALREADY_SUBSCRIBED | DISABLED_BY_A_PROFILER, _) => CuptiError::Taken,
            _ => CuptiError::Unusable {
                path: self.path.clone(),
                cause: format!("CUPTI error {code}"),
            },
        };
        let mut subscriber = null_mut();
        let mut options = SubscriberOptions {
            size: size_of::<SubscriberOptions>(),
            name: c"gpu-guard".as_ptr(),
            rival_name: null_mut(),
            rival_name_size: 0,
            allows_others: 1,
            padding: [0; 7],
        };
        let shared = self.subscribe_v2.filter(|_| self.version >= SHARES);
        // SAFETY: the pointers are to live locals.
        let code = unsafe {
            // CUPTI may refuse to be shared and still take one subscriber.
            match shared.map(|it| it(&mut subscriber, callback, null_mut(), &mut options)) {
                Some(0) => 0,
                _ => (self.subscribe)(&mut subscriber, callback, null_mut()),
            }
        };
        let subscription = match code {
            0 => Subscription {
                cupti: self,
                subscriber,
            },
            code => return Err(refused(code)),
        };
        // SAFETY: CUPTI has just given the handle.
        let enable = |domain, id| unsafe { (self.enable)(1, subscriber, domain, id) };
        // An older CUPTI refuses the callbacks that are newer than it, and still gives the others.
        enable(STATE, FATAL_ERROR);
        enable(RESOURCE, CONTEXT_STARTS);
        enable(RESOURCE, CONTEXT_ENDS);
        let codes: Vec<Code> = calls.iter().map(|&id| enable(DRIVER_API, id)).collect();
        if let Some(&code) = codes.first().filter(|_| !codes.contains(&0)) {
            subscription.end();
            return Err(refused(code));
        }
        Ok(subscription)
    }
}

impl Subscription {
    pub fn set_enabled(&self, call: CallbackId, is_on: bool) {
        // SAFETY: the handle is this subscription's.
        unsafe { (self.cupti.enable)(is_on.into(), self.subscriber, DRIVER_API, call) };
    }

    /// Ends it. CUPTI must not have been finalised since it began, which makes the handle invalid.
    pub fn end(self) -> &'static Cupti {
        // SAFETY: the handle is this subscription's, and is not used again.
        unsafe { (self.cupti.unsubscribe)(self.subscriber) };
        self.cupti
    }
}

#[cfg(test)]
mod tests {
    use super::CuptiError;

    #[test]
    fn the_advice_names_the_package_for_the_driver() {
        let advice = |driver_major| CuptiError::Missing { driver_major }.to_string();
        assert!(advice(12).contains("pip's `nvidia-cuda-cupti-cu12`"));
        assert!(advice(13).contains("pip's `nvidia-cuda-cupti`"));
    }
}
