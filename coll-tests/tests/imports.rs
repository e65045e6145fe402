//! No modules of a crate import each other in a circle.
//!
//! Modules are compared with their siblings, each together with all that lies below it. A name
//! counts for the module that defines it, through any re-exports. Code for tests does not count.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ItemMod, ItemUse, Token, UseTree, Visibility};

const CRATES: &[&str] = &["coll", "coll-boot", "coll-control", "coll-core"];

/// The segments of a path. That of a crate's root has none.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each `use` calls what.
    aliases: BTreeMap<String, Name>,
    /// Every path that it has, as written.
    paths: BTreeSet<Name>,
}

/// Reads a crate's modules, given a way to get the text of each one's file.
struct Crate<'a> {
    source: &'a dyn Fn(&[String]) -> String,
    modules: BTreeMap<Name, Module>,
    current: Name,
}

impl Crate<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn read_file(&mut self) {
        self.visit_file(&syn::parse_file(&(self.source)(&self.current)).unwrap());
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Name, is_public: bool) {
        let (name, alias) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.read_use(&tree.tree, path, is_public);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.read_use(it, path.clone(), is_public));
            }
            UseTree::Glob(_) => {
                let hides =
                    is_public || path.last().is_some_and(|it| it == "super" || it == "crate");
                assert!(!hides, "a glob in {:?} hides where names come from", self.current);
                self.module().paths.insert(path);
                return;
            }
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        let alias = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module().aliases.insert(alias, path.clone());
        self.module().paths.insert(path);
    }

    /// The module that defines what `path` means in `module`, unless it is in another crate.
    /// `is_inside` says that the path is known to lead into this one.
    fn resolve(&self, module: &[String], path: &[String], is_inside: bool) -> Option<Name> {
        let Some((first, rest)) = path.split_first() else { return Some(module.into()) };
        let child = [module, &path[..1]].concat();
        match (first.as_str(), self.modules[module].aliases.get(first)) {
            ("crate", _) => self.resolve(&[], rest, true),
            ("self", _) => self.resolve(module, rest, true),
            ("super", _) => self.resolve(&module[..module.len() - 1], rest, true),
            _ if self.modules.contains_key(&child) => self.resolve(&child, rest, true),
            (_, Some(target)) if target[0] == *first => None,
            (_, Some(target)) => self.resolve(module, &[target, rest].concat(), false),
            (_, None) => is_inside.then(|| module.into()),
        }
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let mut conditions = lists.filter(|it| it.path.is_ident("cfg")).map(|it| it.tokens.to_string());
    conditions.any(|it| it == "test" || it.replace(' ', "").starts_with("all(test,"))
}

impl Visit<'_> for Crate<'_> {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if is_for_tests(&item.attrs) {
            return;
        }
        self.current.push(item.ident.to_string());
        self.module();
        match item.content {
            Some(_) => visit::visit_item_mod(self, item),
            None => self.read_file(),
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.read_use(&item.tree, Name::new(), !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone name is a variable's, or has been imported.
        if path.segments.len() > 1 {
            self.module()
                .paths
                .insert(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|argument| self.visit_expr(argument));
    }
}

/// Every import between siblings that lies on a circle, as in `a -> b`.
fn circles(source: &dyn Fn(&[String]) -> String) -> Vec<String> {
    let mut tree = Crate { source, modules: BTreeMap::new(), current: Name::new() };
    tree.module();
    tree.read_file();
    let mut imports = BTreeSet::new();
    for (from, module) in &tree.modules {
        for to in module.paths.iter().filter_map(|path| tree.resolve(from, path, false)) {
            if let Some(fork) = from.iter().zip(&to).position(|(from, to)| from != to) {
                imports.insert((from[..=fork].join("::"), to[..=fork].join("::")));
            }
        }
    }
    let leads_back = |(from, to): &&(String, String)| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![to]);
        while let Some(module) = open.pop() {
            let next = imports.iter().filter(|(from, _)| from == module).map(|(_, to)| to);
            open.extend(next.filter(|&next| seen.insert(next)));
        }
        seen.contains(from)
    };
    imports.iter().filter(leads_back).map(|(from, to)| format!("{from} -> {to}")).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for name in CRATES {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
        let source = |module: &[String]| {
            let stem = if module.is_empty() { "lib".into() } else { module.join("/") };
            let read = |ending| fs::read_to_string(root.join(format!("{stem}{ending}")));
            read(".rs").or_else(|_| read("/mod.rs")).unwrap()
        };
        let found = circles(&source);
        assert!(found.is_empty(), "these imports of {name} lie on circles:\n{}", found.join("\n"));
    }
}

#[test]
fn circles_are_found_through_re_exports_and_folders_but_not_through_tests() {
    let source = |_: &[String]| {
        "pub use a::A as Renamed;
         mod a { pub struct A; mod inner { fn f() { assert!(crate::b::g()); } } }
         mod b { use crate::{Renamed, c}; }
         mod c {
             use x::X;
             mod x { use super::y::{self, Y}; }
             mod y { use super::X; }
             #[cfg(test)] mod tests { use crate::a::A; }
         }"
        .to_owned()
    };
    assert_eq!(circles(&source), ["a -> b", "b -> a", "c::x -> c::y", "c::y -> c::x"]);
}
