//! The `#[test]` attribute that `runheap-guest` exports.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Attribute, Error, Expr, ItemFn, LitInt, Meta, Result, parse_quote};

/// Makes a function a kernel test. It takes no arguments, and returns `()` or a `Result`.
///
/// `#[should_panic]` and `#[ignore]` work as they do on the host. `#[timeout(SECONDS)]` gives the
/// test a deadline of its own.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    syn::parse_macro_input!(arguments as syn::parse::Nothing);
    let function = syn::parse_macro_input!(item as ItemFn);
    expand(function).unwrap_or_else(|error| error.into_compile_error().into())
}

fn expand(mut function: ItemFn) -> Result<TokenStream> {
    let signature = &function.sig;
    if !signature.inputs.is_empty()
        || !signature.generics.params.is_empty()
        || signature.asyncness.is_some()
    {
        let message = "a kernel test has no arguments or generics, and is not `async`";
        return Err(Error::new_spanned(signature, message));
    }

    let none = || quote!(::core::option::Option::None);
    let some = |value: Expr| quote!(::core::option::Option::Some(#value));
    let (mut should_panic, mut ignore, mut timeout) = (none(), false, none());
    for attribute in std::mem::take(&mut function.attrs) {
        if attribute.path().is_ident("should_panic") {
            should_panic = some(expected_text(&attribute)?);
        } else if attribute.path().is_ident("ignore") {
            ignore = true;
        } else if attribute.path().is_ident("timeout") {
            let seconds: u32 = attribute.parse_args::<LitInt>()?.base10_parse()?;
            if seconds == 0 {
                return Err(Error::new_spanned(
                    attribute,
                    "the least timeout is 1 second",
                ));
            }
            timeout = some(parse_quote!(#seconds));
        } else {
            function.attrs.push(attribute);
        }
    }

    let name = &function.sig.ident;
    Ok(quote! {
        #function

        const _: () = {
            #[used]
            #[cfg_attr(not(target_os = "uefi"), unsafe(link_section = "runheap_tests"))]
            #[cfg_attr(target_os = "uefi", unsafe(link_section = ".rdata$runheap_tests_m"))]
            static TEST: ::runheap_guest::harness::Test = ::runheap_guest::harness::Test {
                info: ::runheap_guest::records::TestInfo {
                    path: ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#name)),
                    should_panic: #should_panic,
                    ignored: #ignore,
                    timeout_seconds: #timeout,
                },
                run: || ::runheap_guest::harness::TestResult::check(#name()),
            };
        };
    }
    .into())
}

/// The text in either form of `#[should_panic]` that has one, or else an empty one.
fn expected_text(attribute: &Attribute) -> Result<Expr> {
    let mut text = parse_quote!("");
    match &attribute.meta {
        Meta::Path(_) => {}
        Meta::NameValue(pair) => text = pair.value.clone(),
        Meta::List(list) => list.parse_nested_meta(|item| {
            if !item.path.is_ident("expected") {
                return Err(item.error("unknown argument"));
            }
            text = item.value()?.parse()?;
            Ok(())
        })?,
    }
    Ok(text)
}
