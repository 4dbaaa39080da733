//! More nodes than the shell's limit on open files allows for.

use ichor_testbed::{Machine, Testbed, isolated};

use crate::project::{Project, one_node};

#[test]
fn a_low_limit_on_open_files_is_raised_or_named() {
    isolated(|| {
        let _testbed = Testbed::light((11..27).map(|host| Machine::new(&format!("192.168.1.{host}/24"))));
        let project = Project::new(&(one_node("") + "  wk: {role: worker, count: 15, firstAddress: 192.168.1.12}\n"));
        let addresses: Vec<String> = (11..27).map(|host| format!("192.168.1.{host}")).collect();
        for limit in ["-Sn 20", "-n 20"] {
            let found = project.shell(&format!("ulimit {limit}; ichor discover {} --json", addresses.join(" ")));
            assert_eq!(found.succeeds().json()["machines"].as_array().unwrap().len(), 16, "ulimit {limit}");
        }
        project.shell("ulimit -Sn 20; ichor plan").succeeds();
        project.shell("ulimit -n 20; ichor plan").fails("too-few-open-files").says("ulimit");
    });
}
