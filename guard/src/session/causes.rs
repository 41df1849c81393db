//! One cause is one report. A kept buffer also keeps its handle on the heap, and a leaked context its
//! streams and hundreds of MiB that no block shows.

use crate::engine::{Alarm, Cause};
use crate::model::{Check, Frame, Layer, Memory, Place, Size};
use crate::report::blame::Blame;
use crate::report::sites::SiteShare;

pub(super) type Blamed<'a> = (&'a Alarm, Blame);

/// Whether `other` says all that `alarm` would, where both still fail their checks.
pub(super) fn covers(other: &Blamed, alarm: &Blamed) -> bool {
    let (Some(outer), Some(inner)) = (rank(other), rank(alarm)) else {
        return is_same_memory(other.0, alarm.0);
    };
    let line =
        |site: &SiteShare| Frame::to_blame(&site.frames).map(|it| (it.file.clone(), it.line));
    let shares_line = || {
        let first = alarm.1.sites.first().and_then(line);
        first.is_some() && other.1.sites.iter().any(|it| line(it) == first)
    };
    let (place, other_place) = (alarm.0.place, other.0.place);
    let follows = match () {
        _ if place.is_remainder() => true,
        // A framework's buffer has an event, and with no line of the user's neither shows whose it is.
        _ if place.layer == Layer::Events && alarm.1.sites.first().and_then(line).is_none() => {
            other_place.memory == Memory::Device
        }
        _ if place.counts_objects() => other_place.layer == Layer::Contexts || shares_line(),
        _ => place == Place::HEAP && other_place.counts_objects() && shares_line(),
    };
    (outer < inner && follows) || is_same_memory(other.0, alarm.0)
}

/// The order in which gains explain each other. Among remainders, the fastest comes first.
fn rank((alarm, blame): &Blamed) -> Option<impl Ord + use<>> {
    let place = alarm.place;
    let kind = match () {
        _ if place.is_remainder() => 3,
        _ if place == Place::HEAP => 2,
        _ => u8::from(place.counts_objects()),
    };
    let layer = if place.counts_graphs() {
        Layer::Graphs
    } else {
        place.layer
    };
    let speed = std::cmp::Reverse(place.is_remainder().then(|| blame.rate()));
    matches!(alarm.cause.check(), Check::Growth | Check::Leak).then_some((kind, speed, layer))
}

/// Whether a remainder's gain may be only a part of what a suppression excuses, or of what is in doubt.
pub(super) fn is_accounted_for((alarm, blame): &Blamed, others: &[Blamed]) -> bool {
    let accounted: Size = others.iter().map(|it| it.1.excused_or_in_doubt()).sum();
    alarm.place.is_remainder() && accounted + accounted >= blame.bytes
}

/// Growth comes before the spike that it causes, and blocks with stacks before a total that holds the same blocks.
fn is_same_memory(other: &Alarm, alarm: &Alarm) -> bool {
    let is = |alarm: &Alarm, check| alarm.cause.check() == check;
    let as_telling = match alarm.cause {
        Cause::Peak { .. } => is(other, Check::Peak),
        _ => {
            is(other, Check::Growth)
                || is(other, Check::Leak)
                || (is(other, Check::Spike) && is(alarm, Check::Spike))
        }
    };
    match (other.place.layer, alarm.place.layer) {
        (Layer::Lent | Layer::Tracker(_), Layer::Held | Layer::Counters)
            if is(alarm, Check::Leak) =>
        {
            let is_inside =
                other.place.layer == Layer::Lent || other.place.memory == Memory::Device;
            is(other, Check::Leak) && is_inside && other.place.at(alarm.place.layer) == alarm.place
        }
        _ if other.place == alarm.place => is(other, Check::Growth) && is(alarm, Check::Spike),
        (Layer::Held, Layer::Counters) | (Layer::ExecutableGraphs, Layer::Graphs) => {
            as_telling
                && other.place.memory == Memory::Device
                && other.place.device == alarm.place.device
        }
        _ => false,
    }
}
