//! Growth in a cache that a library extends in each step, as a model does its KV cache.
//!
//! One call of the user's leads to the cache and to the model's matrix products, which take scratch space
//! once on each thread. That may come in any step and be the larger part, but it is not what goes on.

use rustc_hash::FxHashSet;

use super::evidence::never_frees;
use super::request::Request;
use crate::engine::{Alarm, StackUsage};
use crate::model::{Frame, Frames, SiteKey, Size, Symbols, size};
use crate::report::Violation;
use crate::report::blame::{Blame, Inputs};
use crate::report::sites::{SiteShare, Sites};

pub(super) struct GrowingCache {
    /// The alarm's sites, where what the cache's own site has allocated only once is a site apart.
    pub sites: Vec<SiteShare>,
    /// The stacks that extend it.
    stacks: Vec<Frames>,
}

impl GrowingCache {
    pub fn find(alarm: &Alarm, inputs: &Inputs, symbols: &dyn Symbols) -> Option<Self> {
        let swelling = alarm.stacks.iter().filter(|it| it.swells_until(alarm.step));
        let mut stacks = Vec::from_iter(swelling.map(|it| symbols.frames(it.stack)));
        stacks.retain(|frames| Request::of(frames.iter()).is_some());
        stacks.first()?;
        let keys: FxHashSet<_> = stacks.iter().map(SiteKey::of).collect();
        let is_scratch = |it: &StackUsage| {
            it.has_allocated_once() && keys.contains(&SiteKey::of(&symbols.frames(it.stack)))
        };
        let (scratch, rest): (Vec<_>, _) = alarm.stacks.iter().cloned().partition(is_scratch);
        let merge =
            |it: Vec<_>| Sites::merge(&it, &FxHashSet::default(), inputs.suppressions, symbols).all;
        let sites = [rest, scratch].map(merge).concat();
        Some(Self { sites, stacks })
    }

    /// Puts the cache first, unless a site that is more than scratch space has gained more. Says whether it is first.
    pub fn lead(&self, blame: &mut Blame, inputs: &Inputs) -> bool {
        let is_cache = |site: &SiteShare| self.stacks.contains(&site.frames);
        let Some(at) = blame.sites.iter().position(is_cache) else {
            return false;
        };
        let key = SiteKey::of(&blame.sites[at].frames);
        let is_scratch = |site: &SiteShare| {
            let is_on_worker = Frame::to_blame(&site.frames).is_none();
            never_frees(&site.usage) && (is_on_worker || SiteKey::of(&site.frames) == key)
        };
        let leads = blame.sites[..at].iter().all(is_scratch);
        if leads {
            blame.sites[..=at].rotate_right(1);
            // Its blocks are not new, though they may have been too small to be seen in the baseline.
            blame.sites[0].blocks = 0;
            blame.same_line = inputs.sites.same_line(&blame.sites[0].frames);
        }
        leads
    }
}

impl Violation {
    /// Explains growth whose first site is such a cache.
    pub(super) fn explain_growing_cache(&mut self, blame: &Blame) {
        let Some((cache, others)) = blame.sites.split_first() else {
            return;
        };
        let Some(request @ Request { at, operation }) = Request::of(cache.frames.iter()) else {
            return;
        };
        self.compare_with_warm_up(&cache.usage, &blame.same_line, cache.usage.last_size);
        let library = request.library();
        let name = operation.unwrap_or(at).bare_name();
        let name = name.split('<').next().unwrap_or(name);
        self.notes.push(format!(
            "inside {library}, `{name}` makes a larger block in each step, at {at}"
        ));
        let larger = others.iter().filter(|it| it.share > cache.share);
        let once: Size = larger.map(|it| size(it.share)).sum();
        if once > Size::ZERO {
            self.notes.push(format!(
                "a library has also taken {once} and kept it, as it does scratch space"
            ));
        }
        self.help.push(
            "if this is a model's KV cache, make a whole request the step, and give each request a new \
             or cleared cache; otherwise allocate for the largest size once and write into it"
                .to_owned(),
        );
    }
}
