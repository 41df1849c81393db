use super::Problem::*;
use super::Severity::{Error, Warning};
use super::*;
use crate::model::Size;
use crate::sys::nvml::Card;

fn failure(code: u32) -> Failure {
    Failure {
        code,
        name: format!("error {code}"),
    }
}

/// Two cards, of which CUDA numbers the second first.
fn healthy() -> Facts {
    let card = |index| Card {
        index,
        uuid: format!("GPU-{index}"),
        name: "Test card".to_owned(),
        total: Some(Size::gib(16)),
        free: Some(Size::mib(40)),
        ..Card::default()
    };
    let device = |index| Device {
        uuid: Some(format!("GPU-{index}")),
        context: Ok(Some((Size::gib(15), Size::gib(16)))),
        others: Vec::new(),
    };
    Facts {
        driver: Some(Driver {
            version: Some(CudaVersion::new(12, 4)),
            devices: Ok(vec![device(1), device(0)]),
        }),
        cards: vec![card(0), card(1)],
        cuda_visible_devices: None,
        cupti: Some(Cupti::Ready("CUPTI 12.4".to_owned())),
        built_for: None,
    }
}

fn driver(facts: &mut Facts) -> &mut Driver {
    facts.driver.as_mut().unwrap()
}

fn devices(facts: &mut Facts) -> &mut Vec<Device> {
    driver(facts).devices.as_mut().ok().unwrap()
}

/// The one problem of a healthy machine after `change`.
fn only(change: impl FnOnce(&mut Facts)) -> Finding {
    let mut facts = healthy();
    change(&mut facts);
    let mut findings = facts.diagnose().findings;
    findings.retain(|finding| finding.problem.is_some());
    assert_eq!(findings.len(), 1, "{findings:#?}");
    findings.remove(0)
}

fn not_starting(code: u32) -> Finding {
    only(|facts| driver(facts).devices = Err(failure(code)))
}

impl Finding {
    #[track_caller]
    fn assert(&self, severity: Severity, problem: Problem, says: &str) {
        let text = format!("{} / {}", self.message, self.remedy.as_ref().unwrap());
        assert_eq!(
            (self.problem, self.severity),
            (Some(problem), severity),
            "{text}"
        );
        assert!(text.contains(says), "{text}");
    }
}

#[test]
fn a_healthy_machine_names_its_devices_by_uuid() {
    let diagnosis = healthy().diagnose();
    assert!(diagnosis.is_ok());
    assert_eq!(
        diagnosis.to_string(),
        "     ok: the driver supports CUDA 12.4
     ok: cuda:0 (GPU 1, Test card) has 15.0 GiB free of 16.0 GiB
     ok: cuda:1 (GPU 0, Test card) has 15.0 GiB free of 16.0 GiB
     ok: CUPTI 12.4 is there to watch the driver
"
    );
}

#[test]
fn a_missing_driver_a_missing_library_and_a_stub_have_their_own_remedies() {
    let nothing = only(|facts| (facts.driver, facts.cards) = (None, Vec::new()));
    nothing.assert(Error, NoDriver, "install NVIDIA's driver");
    only(|facts| facts.driver = None).assert(Error, NoDriver, "LD_LIBRARY_PATH");
    not_starting(34).assert(Error, NoDriver, "`stubs` folder");
}

#[test]
fn a_driver_is_too_old_for_the_guard_the_program_or_cupti() {
    let built_for = |text: &str| only(|facts| facts.built_for = text.parse().ok());
    let ancient = only(|facts| driver(facts).version = Some(CudaVersion::from_driver(10020)));
    ancient.assert(Error, DriverTooOld, "10.2, and gpu-guard needs 11.4");
    built_for("13").assert(Error, DriverTooOld, "the program needs 13.0");
    built_for("12.8.1").assert(Warning, DriverTooOld, "PTX from CUDA 12.8");
    not_starting(804).assert(Error, DriverTooOld, "compat");
    only(|facts| facts.cupti = Some(Cupti::NewerThanDriver)).assert(Warning, DriverTooOld, "CUPTI");

    let mut facts = healthy();
    facts.built_for = "12.4".parse().ok();
    assert!(!facts.diagnose().has(DriverTooOld));
}

#[test]
fn hidden_devices_are_told_from_absent_ones() {
    for (visible, code, cards, problem, says) in [
        (Some(""), 100, 2, DeviceHidden, "the empty string"),
        (Some(""), 100, 0, DeviceHidden, "the empty string"),
        (Some("-1"), 100, 0, DeviceHidden, "\"-1\" hides every GPU"),
        (Some("2"), 100, 2, DeviceHidden, "from 0 to 1"),
        (Some("0,0"), 101, 2, DeviceHidden, "distinct"),
        (Some("0"), 100, 0, NoDevice, "finds no GPU"),
        (None, 100, 0, NoDevice, "finds no GPU"),
        (None, 100, 2, NoDevice, "permissions"),
    ] {
        let finding = only(|facts| {
            facts.cuda_visible_devices = visible.map(String::from);
            facts.cards.truncate(cards);
            driver(facts).devices = Err(failure(code));
        });
        finding.assert(Error, problem, says);
    }
}

#[test]
fn hiding_some_devices_is_a_warning() {
    let finding = only(|facts| {
        facts.cuda_visible_devices = Some("1".to_owned());
        devices(facts).pop();
    });
    finding.assert(Warning, DeviceHidden, "hides GPU 0");
}

#[test]
fn a_full_card_is_told_from_a_reserved_one() {
    let refusing = |code| {
        only(|facts| {
            devices(facts)[0].context = Err(failure(code));
            devices(facts)[0].others = vec!["process 7 holds 15.9 GiB".to_owned()];
        })
    };
    let full = "no room for a context, with 40.0 MiB free of 16.0 GiB; process 7 holds 15.9 GiB";
    refusing(2).assert(Error, NoRoomForContext, full);
    refusing(46).assert(Error, DeviceUnavailable, "compute mode");
}

#[test]
fn a_half_updated_driver_asks_for_a_reboot() {
    not_starting(803).assert(Error, DriverFailed, "reboot");
}

#[test]
fn missing_cupti_is_told_from_taken_cupti() {
    let with = |cupti| only(|facts| facts.cupti = Some(cupti));
    let remedy = "`pip install nvidia-cuda-cupti-cu12`, or set GPU_GUARD_CUPTI";
    with(Cupti::Missing { driver_major: 12 }).assert(Warning, CuptiMissing, remedy);
    with(Cupti::Taken).assert(Warning, CuptiTaken, "Nsight");
}

#[test]
fn a_version_that_is_not_one_is_named() {
    for text in ["", "twelve", "12,4", "12040", "1.2.3.4"] {
        let error = text.parse::<CudaVersion>().unwrap_err();
        assert!(error.to_string().contains(&format!("`{text}`")));
    }
}
