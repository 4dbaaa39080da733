//! The values given to a module: in `.tfvars` files, their JSON form, or a `module` block.

use std::sync::Arc;

use hcl_edit::Span as _;
use hcl_edit::expr::Expression;
use hcl_edit::structure::Attribute;
use ichor_yaml::{Diagnostic, Map, Node, Source, parse};

use crate::rules::SOURCE;
use crate::work::Work;

/// The parser recurses for each level of nesting.
const DEEPEST: usize = 32;

/// Later files win.
pub(super) fn read(files: &[Arc<Source>], work: &mut Work<'_>) -> Result<Map, Diagnostic> {
    let mut inputs = Map::new();
    for file in files {
        if file.text().trim_start().starts_with('{') {
            parse(file)?
                .iter()
                .filter_map(Node::as_map)
                .flat_map(Map::entries)
                .for_each(|(key, it)| inputs.insert(key, it));
            continue;
        }
        let mut depths = file.text().chars().scan(0_usize, |depth, letter| {
            *depth = (*depth + usize::from("([{".contains(letter))).saturating_sub(usize::from(")]}".contains(letter)));
            Some(*depth)
        });
        if depths.any(|depth| depth > DEEPEST) {
            return Err(SOURCE
                .finding(format!("{} nests more than {DEEPEST} levels deep", file.name()))
                .help("give the module's own variables"));
        }
        let body = hcl_edit::parser::parse_body(file.text()).map_err(|error| {
            file.mark_sensitive();
            let offset = error.location().offset();
            let finding = SOURCE.finding(format!("{} is not valid HCL: {}", file.name(), error.message()));
            finding.at(file.span(offset..offset + 1), "").help("`terraform validate` shows the same")
        })?;
        let calls =
            body.blocks().filter(|block| block.ident.as_str() == "module" && block.body.has_attribute("install_disk"));
        let arguments = calls.take(1).flat_map(|call| call.body.attributes());
        for attribute in body
            .attributes()
            .chain(arguments.filter(|it| !["source", "version", "providers"].contains(&it.key.as_str())))
        {
            let key =
                Node::from(attribute.key.as_str()).placed_at(attribute.key.span().map(|it| file.span(it)).as_ref());
            inputs.insert(key, value(attribute, file, work));
        }
    }
    Ok(inputs)
}

fn value(attribute: &Attribute, file: &Arc<Source>, work: &mut Work<'_>) -> Node {
    let span = attribute.value.span().map(|range| file.span(range));
    literal(&attribute.value).map(|value| value.placed_at(span.as_ref())).unwrap_or_else(|| {
        if super::module::is_variable(attribute.key.as_str()) {
            let finding = SOURCE
                .finding(format!("`{}` is an expression, which only Terraform can evaluate", attribute.key.as_str()));
            work.note(finding.at(span, "").help("write its value into a .tfvars file, and import that"));
        }
        Node::null()
    })
}

fn literal(expression: &Expression) -> Option<Node> {
    Some(match expression {
        Expression::Null(_) => Node::null(),
        Expression::Bool(value) => Node::from(*value.value()),
        Expression::Number(value) => Node::plain(value.value().to_string()),
        Expression::String(value) => value.value().into(),
        Expression::Array(items) => Node::list(items.iter().map(literal).collect::<Option<Vec<_>>>()?),
        _ => return None,
    })
}
