//! Functions that are not `async` but return a future, as `#[async_trait]` methods do. The future is
//! the work, not the call that makes it.

use syn::{
    Block, Expr, GenericArgument, Path, PathArguments, ReturnType, Stmt, Type, TypeParamBound,
};

/// Whether the type is written as a future: `impl Future`, `BoxFuture` or `Pin<Box<dyn Future>>`.
pub fn is_returned(output: &ReturnType) -> bool {
    matches!(output, ReturnType::Type(_, written) if is_future(written))
}

fn is_future(written: &Type) -> bool {
    let names_one = |path: &Path| {
        path.segments
            .last()
            .is_some_and(|last| last.ident.to_string().ends_with("Future"))
    };
    let is_bound =
        |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(it) if names_one(&it.path));
    match written {
        Type::Group(group) => is_future(&group.elem),
        Type::ImplTrait(it) => it.bounds.iter().any(is_bound),
        Type::TraitObject(it) => it.bounds.iter().any(is_bound),
        Type::Path(it) => names_one(&it.path) || pointee(&it.path).is_some_and(is_future),
        _ => false,
    }
}

fn pointee(path: &Path) -> Option<&Type> {
    let last = path
        .segments
        .last()
        .filter(|last| last.ident == "Pin" || last.ident == "Box")?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else {
        return None;
    };
    match arguments.args.first()? {
        GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}

/// Whether the body does nothing but make its async block.
pub fn is_whole(body: &Block) -> bool {
    body.stmts
        .iter()
        .rev()
        .skip(1)
        .all(|statement| matches!(statement, Stmt::Item(_)))
        && block(&mut body.clone()).is_some()
}

/// The async block that the body ends in: bare, in `Box::pin` or before `.boxed()`.
pub fn block(body: &mut Block) -> Option<&mut Expr> {
    let Some(Stmt::Expr(tail, None)) = body.stmts.last_mut() else {
        return None;
    };
    let is_boxed = match &*tail {
        Expr::Call(call) => ends_in(&call.func, &["Box", "pin"]),
        Expr::MethodCall(call) => call.method == "boxed" || call.method == "boxed_local",
        _ => false,
    };
    let future = match (is_boxed, tail) {
        (true, Expr::Call(call)) => call.args.first_mut()?,
        (true, Expr::MethodCall(call)) => &mut call.receiver,
        (_, tail) => tail,
    };
    // A block with a loop in it, or on a function with two attributes, is wrapped already.
    let wrappers = [["Task", "new"], ["__private", "guarded_async_body"]];
    let is_wrapped =
        matches!(future, Expr::Call(call) if wrappers.iter().any(|path| ends_in(&call.func, path)));
    (is_wrapped || matches!(future, Expr::Async(_))).then_some(future)
}

fn ends_in(function: &Expr, names: &[&str; 2]) -> bool {
    let Expr::Path(function) = function else {
        return false;
    };
    let written = function.path.segments.iter().rev().take(names.len());
    written.map(|segment| &segment.ident).eq(names.iter().rev())
}
