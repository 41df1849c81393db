//! Traces of any length, written as `docs/traces.md` describes them.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde_json::json;

/// A `no_growth` loop in which each of `sites` lines allocates and frees a block in every step.
/// From the middle of the run, the first line keeps its block.
pub struct Loop<'a> {
    pub steps: u64,
    pub sites: u64,
    pub rank: Option<u64>,
    /// It is part of every name, path and reason.
    pub text: &'a str,
}

impl Loop<'_> {
    const LIBRARY_FRAMES: u64 = 40;

    /// Returns the number of allocations and frees.
    pub fn write(&self, path: &Path) -> io::Result<u64> {
        let Self {
            steps,
            sites,
            rank,
            text,
        } = *self;
        let out = &mut BufWriter::new(File::create(path)?);
        let header = json!({"format": "gpu-guard-trace", "version": 1, "program": text, "host": text, "pid": 7, "rank": rank});
        writeln!(out, "{header}")?;
        for id in 1..=Self::LIBRARY_FRAMES {
            let frame = json!({"id": id, "function": format!("call_{id}"), "file": "/registry/lib.rs", "line": id, "library": "lib"});
            writeln!(out, "{}", json!({"frame": frame}))?;
        }
        for site in 1..=sites {
            let id = Self::LIBRARY_FRAMES + site;
            let (function, file) = (format!("layer_{site}{text}"), format!("src/{text}.rs"));
            writeln!(
                out,
                "{}",
                json!({"frame": {"id": id, "function": function, "file": file, "line": site, "source": text}})
            )?;
            let frames: Vec<u64> = (1..=Self::LIBRARY_FRAMES).chain([id]).collect();
            writeln!(out, "{}", json!({"stack": {"id": site, "frames": frames}}))?;
        }
        writeln!(
            out,
            "{}",
            json!({"guard": {"id": 1, "name": text, "rule": "no_growth", "warmup": 2, "threshold": 1 << 20}})
        )?;
        let allowed = json!([{"guard": 1, "reason": text}]);
        let mut events = 0;
        for step in 1..=steps {
            let open = format!(r#""in":[{{"guard":1,"step":{step}}}],"us":{}"#, step * 1000);
            writeln!(
                out,
                r#"{{"begin":{{"guard":1,"step":{step},"threads":"current"}}}}"#
            )?;
            if step == 1 {
                writeln!(
                    out,
                    r#"{{"alloc":{{"block":1,"place":"device:0","address":256,"size":512,"allowed":{allowed}}}}}"#
                )?;
            }
            for site in 1..=sites {
                let (block, size) = (step * sites + site, (site % 16 + 1) << 20);
                let address = (0x7f00 << 32) + (block << 25);
                writeln!(
                    out,
                    r#"{{"alloc":{{"block":{block},"place":"device:0","address":{address},"size":{size},"stack":{site},{open}}}}}"#
                )?;
            }
            let first_freed = if step > steps / 2 { 2 } else { 1 };
            for site in first_freed..=sites {
                writeln!(
                    out,
                    r#"{{"free":{{"block":{},{open}}}}}"#,
                    step * sites + site
                )?;
            }
            events += 2 * sites + 1 - first_freed;
            writeln!(out, r#"{{"end":{{"guard":1,"step":{step}}}}}"#)?;
        }
        writeln!(
            out,
            "{}\n{}",
            json!({"finish": {"guard": 1}}),
            json!({"exit": {}})
        )?;
        out.flush().map(|()| events)
    }
}
