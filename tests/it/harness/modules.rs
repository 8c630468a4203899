//! A crate's modules, and which of them names which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::Visit;
use syn::{Attribute, Item, UseTree};

/// A path such as `engine::serve::choose`. The crate's root is empty.
pub type Name = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// What each name that it imports or re-exports stands for.
    imports: BTreeMap<String, Name>,
    /// The paths that it uses. A re-export is no use.
    paths: Vec<Name>,
    pub types: BTreeSet<String>,
    /// The types that it has an `impl` block of methods for.
    pub implemented: BTreeSet<String>,
    pub text: String,
}

/// Modules under `#[cfg(test)]` are left out.
pub struct Modules(pub BTreeMap<Name, Module>);

impl Modules {
    pub fn read(root: &Path) -> Self {
        let mut modules = Self(BTreeMap::new());
        modules.add(Vec::new(), root);
        modules
    }

    fn add(&mut self, name: Name, file: &Path) {
        let mut module =
            Module { text: std::fs::read_to_string(file).unwrap(), ..Module::default() };
        let is_folder = name.is_empty() || file.ends_with("mod.rs");
        let folder =
            if is_folder { file.parent().unwrap().into() } else { file.with_extension("") };
        for item in syn::parse_file(&module.text).unwrap().items {
            match &item {
                Item::Mod(child) if has(&child.attrs, "cfg") => {}
                // A file that is shared with another crate names nothing in this one.
                Item::Mod(child) if has(&child.attrs, "path") => {
                    self.0.insert(
                        [&name[..], &[child.ident.to_string()]].concat(),
                        Module::default(),
                    );
                }
                Item::Mod(child) => {
                    let (own, file) =
                        (child.ident.to_string(), folder.join(format!("{}.rs", child.ident)));
                    let file = if file.exists() { file } else { folder.join(&own).join("mod.rs") };
                    self.add([&name[..], &[own]].concat(), &file);
                }
                _ => module.visit_item(&item),
            }
        }
        self.0.insert(name, module);
    }

    /// The module that defines what `path` names in `from`. For anything outside the crate it is `from`.
    fn resolve(&self, from: &Name, path: &[String]) -> Name {
        let Some((first, rest)) = path.split_first() else { return from.clone() };
        let child = [&from[..], std::slice::from_ref(first)].concat();
        // `pub use review::review` gives a module and a function one name.
        let import = self.0[from]
            .imports
            .get(first)
            .filter(|import| import[0] != *first || (rest.is_empty() && import.len() > 1));
        match (first.as_str(), import) {
            ("crate", _) => self.resolve(&Vec::new(), rest),
            ("super", _) => self.resolve(&from[..from.len() - 1].to_vec(), rest),
            ("self", _) => self.resolve(from, rest),
            (_, Some(import)) => self.resolve(from, &[import, rest].concat()),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => from.clone(),
        }
    }

    /// Each use of one module by another, as seen from the folder that holds both: a use of
    /// `a::b::y` in `a::c::x` is one of `a::b` by `a::c`. A folder's own file goes by the folder's name.
    pub fn dependencies(&self) -> BTreeSet<(Name, Name)> {
        let uses = self.0.iter().flat_map(|(from, module)| {
            module.paths.iter().map(move |path| (from.clone(), self.resolve(from, path)))
        });
        let lift = |(mut from, mut to): (Name, Name)| {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            from.truncate(shared + 1);
            to.truncate(shared + 1);
            (from, to)
        };
        uses.filter(|(from, to)| from != to).map(lift).collect()
    }

    /// The dependencies that lie on a circle, or between two.
    pub fn circles(&self) -> Vec<String> {
        let mut left: Vec<(Name, Name)> = self.dependencies().into_iter().collect();
        loop {
            let before = left.clone();
            let share_folder = |a: &(Name, Name), b: &(Name, Name)| {
                a.0.len().max(a.1.len()) == b.0.len().max(b.1.len())
            };
            let continues = |a: &(Name, Name), b: &(Name, Name)| a.1 == b.0 && share_folder(a, b);
            left.retain(|own| {
                before.iter().any(|other| continues(own, other))
                    && before.iter().any(|other| continues(other, own))
            });
            if left.len() == before.len() {
                return left
                    .iter()
                    .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")))
                    .collect();
            }
        }
    }
}

fn has(attributes: &[Attribute], name: &str) -> bool {
    attributes.iter().any(|attribute| attribute.path().is_ident(name))
}

impl Module {
    fn add_use(&mut self, mut path: Name, tree: &UseTree, is_reexport: bool) {
        let (own, alias) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.add_use(path, &next.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use(path.clone(), tree, is_reexport));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        path.extend((own != "self").then(|| own.to_string()));
        self.paths.extend((!is_reexport).then(|| path.clone()));
        self.imports.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }

    /// A macro's arguments are only tokens, so this looks for names that are joined by `::`.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Name::new(), 0);
        for token in tokens.into_iter().map(Some).chain([None]) {
            if matches!(&token, Some(TokenTree::Punct(punct)) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.paths.extend(Some(std::mem::take(&mut path)).filter(|path| path.len() > 1));
            }
            match token {
                Some(TokenTree::Ident(name)) => path.push(name.to_string()),
                Some(TokenTree::Group(group)) => self.add_tokens(group.stream()),
                _ => {}
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree, !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths
                .push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
    }

    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Struct(syn::ItemStruct { ident, .. })
            | Item::Enum(syn::ItemEnum { ident, .. }) => {
                self.types.insert(ident.to_string());
            }
            Item::Impl(block) if block.trait_.is_none() => {
                if let syn::Type::Path(own) = &*block.self_ty {
                    self.implemented
                        .extend(own.path.segments.last().map(|last| last.ident.to_string()));
                }
            }
            _ => {}
        }
        syn::visit::visit_item(self, item);
    }
}
