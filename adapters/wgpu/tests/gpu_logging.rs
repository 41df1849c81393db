//! The adapter beside a program's own logger, and where it would be blind.

#[allow(dead_code, reason = "these tests draw no frame")]
#[path = "../examples/frames/scene.rs"]
mod scene;

use gpu_guard::Rule;
use gpu_guard_wgpu::wgpu::{BufferUsages, Device};
use gpu_guard_wgpu::{Error, set_logger, try_watch, watch};
use log::LevelFilter;
use support::child::in_child;
use support::judge;
use support::verdict::*;

use scene::open;

/// Prints every record that it is given.
struct Printer;

impl log::Log for Printer {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        println!("{} {}", record.level(), record.args());
    }

    fn flush(&self) {}
}

/// Says whether a guard sees a buffer.
fn catches(device: &Device) -> bool {
    let step = |_| drop(device.create_buffer(&scene::buffer("", 1 << 20, BufferUsages::STORAGE)));
    !judge(Rule::Strict, 3, step).violations.is_empty()
}

#[test]
fn the_users_logger_gets_its_own_records_with_the_guard_on_or_off() {
    for mode in ["panic", "off"] {
        let ran = in_child(&[("GPU_GUARD", mode)], || {
            set_logger(Printer, LevelFilter::Info).unwrap();
            let (device, _queue) = open();
            let watch = watch(&device);
            let is_on = gpu_guard::Tracker::is_active();
            assert_eq!(log::max_level() == LevelFilter::Trace, is_on);
            assert_eq!(catches(&device), is_on);
            log::info!("mine");
            log::debug!("too detailed");
            assert!(!log::log_enabled!(log::Level::Debug));
            drop(watch);
            assert_eq!(log::max_level(), LevelFilter::Info);
            assert_eq!(
                set_logger(Printer, LevelFilter::Off),
                Err(Error::OtherLogger)
            );
        });
        assert!(
            ran.succeeded() && ran.stdout.contains("INFO mine"),
            "{ran:?}"
        );
        assert!(!ran.stdout.contains("DEBUG") && !ran.stdout.contains("TRACE"));
    }
}

#[test]
fn another_logger_is_an_error_that_says_what_to_change() {
    let ran = in_child(&[], || {
        log::set_logger(&Printer).unwrap();
        let (device, _queue) = open();
        assert_eq!(try_watch(&device).err(), Some(Error::OtherLogger));
        let _watch = watch(&device);
    });
    assert_eq!(ran.code, Some(101));
    assert_says(
        &ran.stderr,
        &["install yours with `gpu_guard_wgpu::set_logger"],
    );
}

#[test]
fn a_lowered_log_level_is_undone_with_a_warning() {
    let ran = in_child(&[], || {
        let (device, _queue) = open();
        let _watch = watch(&device);
        log::set_max_level(LevelFilter::Warn);
        assert!(catches(&device));
    });
    assert!(ran.succeeded(), "{ran:?}");
    assert_says(&ran.stderr, &["`log::set_max_level` hid wgpu's buffers"]);
}

#[test]
fn tracing_gets_the_programs_records_with_the_guard_on_or_off() {
    for mode in ["panic", "off"] {
        let ran = in_child(&[("GPU_GUARD", mode)], || {
            gpu_guard_wgpu::log_to_tracing().unwrap();
            tracing_subscriber::fmt().try_init().ok();
            let (device, _queue) = open();
            let _watch = watch(&device);
            assert_eq!(catches(&device), gpu_guard::Tracker::is_active());
            log::info!("mine");
        });
        assert!(ran.succeeded() && ran.stdout.contains("mine"), "{ran:?}");
        assert!(!ran.stdout.contains("TRACE"), "{ran:?}");
    }
}

#[test]
fn a_back_end_without_counters_says_what_to_change() {
    let ran = in_child(&[], || {
        let (device, _queue) = Device::noop(&Default::default());
        let _watch = watch(&device);
        assert!(catches(&device));
    });
    // wgpu 31 still shows its buffers.
    assert_eq!(ran.succeeded(), !cfg!(feature = "_measured"), "{ran:?}");
    assert_says(
        &ran.stderr,
        &["does not count this device's memory", "Vulkan"],
    );
}
