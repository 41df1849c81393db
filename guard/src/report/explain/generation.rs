//! The KV cache of one generation, which grows like a leak until its request ends.

use crate::engine::{Doubt, Shape, Span, Verdict};
use crate::model::frameworks::{self, Fact};
use crate::model::{Frames, SiteKey};
use crate::report::blame::Inputs;
use crate::report::sites::SiteShare;

/// A site's verdict, or a doubt in its place if all that grows there is such a cache.
pub(super) fn excuse(verdict: Verdict, site: &SiteShare, span: Span, inputs: &Inputs) -> Verdict {
    let (Verdict::Leak(gain) | Verdict::InDoubt(_, gain)) = verdict else {
        return verdict;
    };
    let survivors = site.usage.survivors.as_ref();
    // One generation has one prompt. Inputs of many sizes are those of many requests.
    let takes_prompts = |it: &SiteShare| {
        let is_elsewhere = || SiteKey::of(&it.frames) != SiteKey::of(&site.frames);
        it.usage.later_sizes.more && library_of_models(&it.frames).is_some() && is_elsewhere()
    };
    // A model's temporaries grow with its cache, which is judged apart from them.
    if site.is_temporary && library_of_models(&site.frames).is_some() {
        return Verdict::Healthy;
    }
    let is_cache = gain.shape == Shape::BlockSwells
        && library_of_models(&site.frames).is_some()
        && match inputs.rules.finds_steps {
            true => site.usage.growth.is_even() && !inputs.sites.all.iter().any(takes_prompts),
            false => survivors.is_some_and(|it| it.grows_evenly_once_a_step(span)),
        };
    match is_cache {
        true => Verdict::InDoubt(Doubt::Generation, gain),
        false => verdict,
    }
}

/// The library that stands between the user's line and a framework's tensors. It is one that is known for its
/// models, or one that belongs to no framework.
pub(super) fn library_of_models(frames: &Frames) -> Option<&str> {
    let inside = frames.iter().take_while(|frame| !frame.is_users());
    let libraries = Vec::from_iter(inside.filter_map(|frame| frame.library.as_deref()));
    let has_tensors = |name: &&str| frameworks::facts_of(name).any(|it| it == Fact::HasHandles);
    let callers = &libraries[libraries.iter().rposition(has_tensors)? + 1..];
    let is_unknown = |name: &&&str| {
        frameworks::facts_of(name).next().is_none()
            && !frameworks::is_known_crate(name)
            && !name.starts_with("gpu-guard")
    };
    let known = libraries.iter().find(|name| frameworks::has_models(name));
    known.or_else(|| callers.iter().find(is_unknown)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Frame;

    #[test]
    fn a_library_of_models_lies_between_the_user_and_the_tensors() {
        let library = |innermost_first: &str| {
            let frame = |name: &str| Frame {
                library: (name != "user").then(|| name.to_owned()),
                ..Frame::default()
            };
            let frames = innermost_first.split(' ').map(frame).collect();
            library_of_models(&frames).map(str::to_owned)
        };
        for name in ["candle-transformers", "mistralrs-core"] {
            let found = library(&format!("std candle-core {name} std user"));
            assert_eq!(found.as_deref(), Some(name));
        }
        for frames in [
            "std candle-core user candle-transformers user",
            "std candle-core candle-nn std user",
            "std ndarray burn-ndarray burn-tensor user",
            "std image user",
        ] {
            assert_eq!(library(frames), None, "{frames}");
        }
    }
}
