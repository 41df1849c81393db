use cudarc::driver::CudaContext;
use gpu_guard::system;
use gpu_guard_tests::program::{Said, command, gpu_guard};
use gpu_guard_tests::verdict::{MIB, assert_says};
use serde_json::json;

use crate::{Tenant, alone, nvidia_smi};

#[test]
#[ignore = "needs a GPU"]
fn usage_agrees_with_nvidia_smi_for_a_parent_and_its_child() {
    let _alone = alone();
    let child = Tenant::start(|_| 300 * MIB);
    let context = CudaContext::new(0).unwrap();
    let _block = context
        .default_stream()
        .alloc_zeros::<u8>(700 * MIB)
        .unwrap();
    context.synchronize().unwrap();

    let (parent, expected) = (std::process::id(), nvidia_smi());
    let hidden =
        |arguments: &[&str]| Said::by(command().args(arguments).env("CUDA_VISIBLE_DEVICES", ""));
    let usage = hidden(&["usage", "--json", "--pids", &parent.to_string()]).json();
    let (table, own) = (
        gpu_guard(&["usage"]).stdout,
        system::usage(&[parent]).unwrap(),
    );
    println!("{usage}\n{table}\n{own}");

    let uuid = own
        .gpus
        .iter()
        .find(|gpu| gpu.ordinal == Some(0))
        .expect("a card is cuda:0")
        .uuid
        .to_string();
    let mut total = 0;
    for (index, (pid, least)) in [(parent, 700), (child.0.id(), 300)].into_iter().enumerate() {
        let (process, mib) = (&usage["processes"][index], expected[&(pid, uuid.clone())]);
        assert!(mib > least);
        assert_eq!(
            (&process["pid"], &process["gpus"][&uuid]),
            (&json!(pid), &json!(mib << 20))
        );
        assert_says(&table, &[&format!(" {mib} MiB")]);
        total += mib << 20;
    }
    assert_eq!(usage["totals"]["gpus"][&uuid], total);
    assert_eq!(json!(own.totals.gpus)[&uuid], total);
}
