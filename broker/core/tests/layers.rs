//! No file of the core imports one that leads back to it, so each can be read knowing only those below it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::{Item, UseTree};

/// From the crate's root.
type ModulePath = Vec<String>;

/// What a file imports: the full path of each thing, and whether it exports that again.
type Imports = Vec<(ModulePath, bool)>;

fn flatten(tree: &UseTree, mut path: ModulePath, paths: &mut Vec<ModulePath>) {
    match tree {
        UseTree::Path(step) => {
            path.push(step.ident.to_string());
            flatten(&step.tree, path, paths);
        }
        UseTree::Group(group) => group.items.iter().for_each(|tree| flatten(tree, path.clone(), paths)),
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            path.extend(Some(ident.to_string()).filter(|name| name != "self"));
            paths.push(path);
        }
        UseTree::Glob(_) => paths.push(path),
    }
}

/// Reads the file of `module` and those of its children, but for tests.
fn read(source: &Path, module: ModulePath, files: &mut BTreeMap<ModulePath, Imports>) {
    let base = source.join(module.join("/"));
    let candidates = [base.join("lib.rs"), base.join("mod.rs"), base.with_extension("rs")];
    let file = candidates.iter().find(|file| file.exists()).expect("every module has a file");
    let (mut imports, mut children) = (Vec::new(), BTreeSet::new());
    for item in syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items {
        match item {
            Item::Mod(child) if child.content.is_none() && child.ident != "tests" => {
                children.insert(child.ident.to_string());
            }
            Item::Use(import) => {
                let mut paths = Vec::new();
                flatten(&import.tree, Vec::new(), &mut paths);
                let is_exported = !matches!(import.vis, syn::Visibility::Inherited);
                imports.extend(paths.into_iter().map(|path| (path, is_exported)));
            }
            _ => {}
        }
    }
    let within_crate = |(path, is_exported): (ModulePath, bool)| {
        let ups = path.iter().take_while(|step| *step == "super").count();
        let path = match path[0].as_str() {
            "crate" => path[1..].to_vec(),
            first if ups > 0 || children.contains(first) => {
                [&module[..module.len() - ups], &path[ups..]].concat()
            }
            _ => return None,
        };
        Some((path, is_exported))
    };
    files.insert(module.clone(), imports.into_iter().filter_map(within_crate).collect());
    for child in children {
        read(source, [module.clone(), vec![child]].concat(), files);
    }
}

/// The module that defines what `path` names, whichever others export it.
fn definer(files: &BTreeMap<ModulePath, Imports>, path: &[String]) -> ModulePath {
    let depth = (0..=path.len()).rfind(|&depth| files.contains_key(&path[..depth])).unwrap();
    let mut exports = files[&path[..depth]].iter().filter(|(_, is_exported)| *is_exported);
    match exports.find(|(exported, _)| exported.last() == path.get(depth)) {
        Some((exported, _)) => definer(files, exported),
        None => path[..depth].to_vec(),
    }
}

#[test]
fn the_core_has_no_import_cycle() {
    let mut files = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), &mut files);
    let mut edges = BTreeSet::new();
    for (module, imports) in &files {
        // What the root only passes on from other crates is no part of it.
        let imported = imports.iter().map(|(path, _)| definer(&files, path)).filter(|it| !it.is_empty());
        edges.extend(imported.map(|other| (module.join("::"), other.join("::"))));
    }
    assert!(edges.len() > files.len(), "only {} imports were found", edges.len());

    // An import is on a cycle only if others lead to it and from it.
    loop {
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let count = edges.len();
        edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
        if edges.len() == count {
            break;
        }
    }
    assert!(edges.is_empty(), "these imports form cycles: {edges:#?}");
}
