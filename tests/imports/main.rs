//! Checks the direction of imports in every crate of the workspace.

mod modules;

use std::collections::BTreeSet;
use std::path::PathBuf;

use modules::{Imports, Segments, imports_of};

fn workspace() -> PathBuf {
    PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap()).parent().unwrap().into()
}

fn crate_roots() -> Vec<PathBuf> {
    let folders = [workspace(), workspace().join("control")];
    let crates = folders.iter().flat_map(|folder| folder.read_dir().unwrap());
    let roots = crates.flat_map(|entry| {
        let source = entry.unwrap().path().join("src");
        [source.join("lib.rs"), source.join("main.rs")]
    });
    roots.filter(|root| root.exists()).collect()
}

/// Counts each import as one between the two sibling modules that hold its ends.
fn between_siblings(imports: &Imports) -> Imports {
    let mut siblings = Imports::new();
    for (from, targets) in imports {
        for to in targets {
            let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (from.get(..=shared), to.get(..=shared)) {
                siblings.entry(from.to_vec()).or_default().insert(to.to_vec());
            }
        }
    }
    siblings
}

fn reachable(imports: &Imports, start: &Segments) -> BTreeSet<Segments> {
    let (mut seen, mut queue) = (BTreeSet::new(), vec![start]);
    while let Some(module) = queue.pop() {
        let next = imports.get(module).into_iter().flatten();
        queue.extend(next.filter(|next| seen.insert((*next).clone())));
    }
    seen
}

/// Each cycle as text, with the imports that form it.
fn cycles(imports: &Imports) -> BTreeSet<String> {
    let name = |module: &Segments| [&["crate".into()], &module[..]].concat().join("::");
    let mut cycles = BTreeSet::new();
    for start in imports.keys() {
        let mut members = reachable(imports, start);
        if !members.contains(start) {
            continue;
        }
        members.retain(|member| reachable(imports, member).contains(start));
        let lines = members.iter().map(|member| {
            let targets: Vec<_> = imports[member].intersection(&members).map(name).collect();
            format!("    {} uses {}\n", name(member), targets.join(", "))
        });
        cycles.insert(lines.collect());
    }
    cycles
}

#[test]
fn no_modules_import_each_other() {
    let (roots, mut report) = (crate_roots(), String::new());
    assert!(roots.len() > 10, "the crates were not found");
    for root in roots {
        let imports = imports_of(&root);
        for cycle in cycles(&imports).union(&cycles(&between_siblings(&imports))) {
            report += &format!("a cycle in {}:\n{cycle}", root.display());
        }
    }
    assert!(report.is_empty(), "move what both sides need into a module below them\n{report}");
}

#[test]
fn a_cycle_is_found_through_reexports_and_folders_but_not_through_tests() {
    let folder = tempfile::tempdir().unwrap();
    let cycles_in = |source: &str| {
        let root = folder.path().join("lib.rs");
        std::fs::write(&root, source).unwrap();
        let imports = imports_of(&root);
        (cycles(&imports).len(), cycles(&between_siblings(&imports)).len())
    };
    let reexported = "pub use a::A; mod a { struct A(crate::b::B); } mod b { use crate::A; }";
    assert_eq!(cycles_in(reexported), (1, 1));
    let folders = "mod a { mod x { use crate::b::B; } mod y {} } mod b { use crate::a::y::Y; }";
    assert_eq!(cycles_in(folders), (0, 1));
    let in_tests = "mod a { use crate::b::B; } mod b { #[cfg(test)] use crate::a::A; }";
    assert_eq!(cycles_in(in_tests), (0, 0));
}

#[test]
fn the_data_plane_imports_only_downwards_and_its_logic_has_no_io() {
    const LAYERS: [&str; 8] =
        ["memory", "io", "codec", "engine", "transport", "upstream", "relay", "shard"];
    let rank = |layer: &String| LAYERS.iter().position(|known| known == layer).expect(layer);
    for (from, targets) in imports_of(&workspace().join("proxy/src/lib.rs")) {
        let Some(layer) = from.first() else { continue };
        for to in targets {
            assert!(rank(&to[0]) <= rank(layer), "{from:?} imports {to:?}, which is above it");
            let is_pure = layer == "codec" || layer == "engine";
            assert!(!(is_pure && to[0] == "io"), "{from:?} must have no socket or clock: {to:?}");
        }
    }
}
