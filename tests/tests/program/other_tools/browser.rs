//! The timeline, in Chromium.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpu_guard_tests::program::{Said, report, text};
use gpu_guard_tests::verdict::assert_says;
use serde_json::{Value, json};

use super::{is_root, traced};

const HOSTILE: &str =
    r#"</script><img src=x onerror="document.title='broken'"><!--<script>/*DATA*/&amp;"#;

/// Opens the page of the traces in `folder`, and gives what the body of a function returns there.
fn in_browser(folder: &Path, script: &str) -> Value {
    let page = folder.join("page.html");
    assert!(report(folder, &["--html", text(&page), "--allow-incomplete"]).code < 2);
    let catch =
        "<head><script>const errors = []; onerror = message => errors.push(message);</script>";
    let probe = format!(
        "<script>
        const all = selector => [...document.querySelectorAll(selector)];
        const texts = selector => all(selector).map(node => node.textContent);
        let value;
        try {{ value = (() => {{ {script} }})(); }} catch (error) {{ errors.push(String(error)); }}
        document.body.textContent = `@@${{encodeURIComponent(JSON.stringify({{ value, errors }}))}}@@`;
        </script>"
    );
    fs::write(
        &page,
        fs::read_to_string(&page)
            .unwrap()
            .replacen("<head>", catch, 1)
            + &probe,
    )
    .unwrap();

    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--window-size=1200,900",
    ]);
    chromium
        .arg(format!("--user-data-dir={}", text(&folder.join("profile"))))
        .args(is_root().then_some("--no-sandbox"));
    let said = Said::by(chromium.arg("--dump-dom").arg(&page));
    let encoded = said
        .stdout
        .split("@@")
        .nth(1)
        .unwrap_or_else(|| panic!("{said:#?}"));
    let mut parts = encoded.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for (hex, rest) in parts.map(|part| part.split_at(2)) {
        bytes.push(u8::from_str_radix(hex, 16).unwrap());
        bytes.extend(rest.bytes());
    }
    let mut outcome: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(outcome["errors"], json!([]));
    outcome["value"].take()
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_draws_bands_the_warm_up_and_violations_to_scale() {
    let script = "
        const box = selector => document.querySelector(selector).getBBox();
        const [plot, warm, band] = [box('#chart .peak'), box('#chart .warm'), box('#chart .band')];
        const chart = document.getElementById('chart');
        chart.dispatchEvent(new MouseEvent('mousemove', { clientX: chart.getBoundingClientRect().left + plot.x + plot.width - 2 }));
        document.querySelector('details').open = false;
        document.querySelector('#chart .mark').dispatchEvent(new MouseEvent('click'));
        return {
            warmSteps: Math.round(warm.width / plot.width * 20),
            bandMiB: Math.round(band.height / (band.y + band.height - plot.y) * 108),
            markedSteps: all('#chart .mark').map(mark => Math.ceil((mark.getBBox().x - plot.x) / plot.width * 20)),
            tip: texts('#tip b'),
            opened: texts('details[open] summary > *'),
        };";
    assert_eq!(
        in_browser(traced(1, 20, "train").path(), script),
        json!({
            "warmSteps": 2,
            "bandMiB": 20,
            "markedSteps": (11..=20).collect::<Vec<_>>(),
            "tip": ["step 20: 20.0 MiB live, peak 108 MiB"],
            "opened": ["10 ×", "memory grew by 2.00 MiB on cuda:0 in steady state (`train`)", "src/train.rs:1", "steps 11 to 20"],
        })
    );
}

#[test]
#[ignore = "needs Chromium"]
fn the_table_sorts_and_opens_backtraces_for_each_rank() {
    let script = "
        const first = () => texts('tr.site code:not(.quiet)').slice(0, 3).map(text => Number(text.split(':')[1]));
        const sort = label => { all('#sites th').find(th => th.textContent === label).click(); return first(); };
        const choice = document.getElementById('charts');
        choice.selectedIndex = 1;
        choice.dispatchEvent(new Event('change'));
        const orders = [first()[0], sort('Largest'), sort('Largest'), sort('Site'), sort('Site')];
        all('tr.site')[0].click();
        const opened = texts('tr.backtrace b');
        all('tr.site')[0].click();
        return { title: texts('#title')[0].includes('rank 1'), orders, opened, closed: all('tr.backtrace').length };";
    assert_eq!(
        in_browser(traced(2, 20, "train").path(), script),
        json!({
            "title": true,
            "orders": [1, [12, 11, 10], [1, 2, 3], [1, 2, 3], [12, 11, 10]],
            "opened": [" 40: layer_12train   src/train.rs:12\n"],
            "closed": 0,
        })
    );
}

#[test]
#[ignore = "needs Chromium"]
fn names_paths_and_reasons_stay_text() {
    let script = "
        all('tr.site')[0].click();
        const places = ['#title', '#subject', 'option', 'tr.site code', 'tr.site .quiet', 'tr.backtrace', '#allowed', 'summary', 'details pre'];
        return { title: document.title, images: all('img').length, texts: places.map(place => texts(place)[0]) };";
    let page = in_browser(traced(2, 6, HOSTILE).path(), script);
    assert_eq!(
        (&page["title"], &page["images"]),
        (&json!("gpu-guard timeline"), &json!(0))
    );
    for shown in page["texts"].as_array().unwrap() {
        assert!(shown.as_str().unwrap().contains(HOSTILE), "{shown}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_trace_with_no_steps_gives_a_page_that_says_so() {
    let page = in_browser(
        traced(1, 0, "train").path(),
        "return texts('#verdict, #notes');",
    );
    assert_says(&page, &["no step was judged", "nothing to draw"]);
}
