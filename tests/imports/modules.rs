//! Reads a crate's source, and finds which of its modules use which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// A path as segments. A module's own path is counted from the crate's root.
pub type Segments = Vec<String>;

/// For each module, the other modules that define something it uses.
pub type Imports = BTreeMap<Segments, BTreeSet<Segments>>;

/// Re-exports are followed at most this far, so that a chain of them cannot loop.
const MAX_REEXPORTS: usize = 16;

#[derive(Default)]
struct Module {
    /// What each `use` brings into scope, by its local name.
    aliases: BTreeMap<String, Segments>,
    /// Every path in the module's code, as written.
    mentions: Vec<Segments>,
}

#[derive(Default)]
struct Crate {
    modules: BTreeMap<Segments, Module>,
}

/// Test code is left out, and a re-export counts as a use of the module that defines the item.
pub fn imports_of(root_file: &Path) -> Imports {
    let mut source = Crate::default();
    source.read_file(root_file, root_file.parent().unwrap(), Vec::new());
    let mut imports = Imports::new();
    for (path, module) in &source.modules {
        let used = module.mentions.iter().filter_map(|mention| source.resolve(path, mention, 0));
        imports.insert(path.clone(), used.filter(|used| used != path).collect());
    }
    imports
}

impl Crate {
    fn read_file(&mut self, file: &Path, folder: &Path, path: Segments) {
        let text = std::fs::read_to_string(file).unwrap();
        let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.read_items(&parsed.items, folder, path);
    }

    fn read_items(&mut self, items: &[Item], folder: &Path, path: Segments) {
        let mut module = Module::default();
        for item in items.iter().filter(|item| !is_test_code(item)) {
            match item {
                Item::Mod(child) => self.read_child(child, folder, &path),
                Item::Use(import) => {
                    for (name, target) in flatten(&import.tree, Vec::new()) {
                        // A trait is used without being named again.
                        if matches!(import.vis, Visibility::Inherited) {
                            module.mentions.push(target.clone());
                        }
                        module.aliases.insert(name, target);
                    }
                }
                other => find_paths(other.to_token_stream(), &mut module.mentions),
            }
        }
        self.modules.insert(path, module);
    }

    fn read_child(&mut self, child: &syn::ItemMod, folder: &Path, parent: &[String]) {
        let name = child.ident.to_string();
        let (folder, path) = (folder.join(&name), [parent, &[name]].concat());
        match &child.content {
            Some((_, items)) => self.read_items(items, &folder, path),
            None if folder.join("mod.rs").exists() => {
                self.read_file(&folder.join("mod.rs"), &folder, path)
            }
            None => self.read_file(&folder.with_extension("rs"), &folder, path),
        }
    }

    /// The module that defines what `mention` names, or `None` if another crate does.
    fn resolve(&self, from: &[String], mention: &[String], depth: usize) -> Option<Segments> {
        let mut current = from.to_vec();
        for (index, segment) in mention.iter().enumerate() {
            let rest = &mention[index + 1..];
            let child = [&current[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => current.clear(),
                "super" => _ = current.pop(),
                "self" => {}
                _ if self.modules.contains_key(&child) && !rest.is_empty() => current = child,
                _ => {
                    return match self.modules[&current].aliases.get(segment) {
                        Some(target) if depth < MAX_REEXPORTS => {
                            self.resolve(&current, &[target, rest].concat(), depth + 1)
                        }
                        // Importing a module's name uses nothing yet.
                        _ if self.modules.contains_key(&child) => None,
                        _ => (index > 0).then_some(current),
                    };
                }
            }
        }
        None
    }
}

fn is_test_code(item: &Item) -> bool {
    let tokens = item.to_token_stream().into_iter();
    let attributes = tokens.take_while(|token| !matches!(token, TokenTree::Ident(_)));
    attributes.map(|token| token.to_string()).any(|attribute| attribute == "[cfg (test)]")
}

/// Turns `a::{b, c as d}` into each local name with its full path.
fn flatten(tree: &UseTree, prefix: Segments) -> Vec<(String, Segments)> {
    let with = |last: &syn::Ident| [&prefix[..], &[last.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, with(&path.ident)),
        UseTree::Name(name) if name.ident == "self" => {
            vec![(prefix.last().unwrap().clone(), prefix)]
        }
        UseTree::Name(name) => vec![(name.ident.to_string(), with(&name.ident))],
        UseTree::Rename(rename) => vec![(rename.rename.to_string(), with(&rename.ident))],
        UseTree::Glob(_) => vec![("*".into(), [&prefix[..], &["*".into()]].concat())],
        UseTree::Group(group) => {
            group.items.iter().flat_map(|tree| flatten(tree, prefix.clone())).collect()
        }
    }
}

/// Works on tokens rather than on the syntax tree, so that paths inside macro calls count too.
fn find_paths(tokens: TokenStream, paths: &mut Vec<Segments>) {
    let (mut colons, mut after_dot) = (0, false);
    for token in tokens {
        match &token {
            TokenTree::Ident(name) if colons == 2 && !paths.is_empty() => {
                paths.last_mut().unwrap().push(name.to_string())
            }
            TokenTree::Ident(name) if !after_dot => paths.push(vec![name.to_string()]),
            TokenTree::Group(group) => find_paths(group.stream(), paths),
            _ => {}
        }
        let is = |wanted| matches!(&token, TokenTree::Punct(mark) if mark.as_char() == wanted);
        colons = if is(':') { colons + 1 } else { 0 };
        after_dot = is('.');
    }
}
