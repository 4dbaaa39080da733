//! Reads fields from one release's JSON Schema.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Field;

/// What the table calls the document without a kind.
pub(super) const MAIN: &str = "main";

pub(super) fn add(root: &mut Field, schema: &Value, minor: u16) -> Result<()> {
    let reader = Reader { schema, minor };
    for document in schema["oneOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice) {
        let kind = reader.resolve(document)?["properties"]["kind"]["enum"][0].as_str().unwrap_or(MAIN);
        reader.field(root, kind, document, 0, false)?;
    }
    Ok(())
}

struct Reader<'a> {
    schema: &'a Value,
    minor: u16,
}

impl<'a> Reader<'a> {
    fn resolve(&self, value: &'a Value) -> Result<&'a Value> {
        let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
        self.schema.pointer(reference.trim_start_matches('#')).with_context(|| format!("{reference} is not defined"))
    }

    /// Updates the field, or adds it at `place`. Returns its position.
    fn field(&self, parent: &mut Field, name: &str, schema: &'a Value, place: usize, required: bool) -> Result<usize> {
        let place = parent.children.iter().position(|field| field.name == name).unwrap_or_else(|| {
            parent.children.insert(place, Field { name: name.to_owned(), since: self.minor, ..Field::default() });
            place
        });
        let field = &mut parent.children[place];
        let (value_type, item) = self.shaped_type(schema)?;
        field.flags = usual_flags(&value_type);
        field.flags.extend(required.then(|| "always".to_owned()));
        field.value_type = value_type;

        let mut next = 0;
        for (name, property) in item["properties"].as_object().into_iter().flatten() {
            let required = item["required"].as_array().is_some_and(|names| names.iter().any(|other| other == name));
            next = self.field(field, name, property, next, required)? + 1;
        }
        Ok(place)
    }

    /// The type as the table writes it, and the schema of one value.
    fn shaped_type(&self, schema: &'a Value) -> Result<(String, &'a Value)> {
        let schema = self.resolve(schema)?;
        let entry = [&schema["patternProperties"][".*"], &schema["additionalProperties"]];
        Ok(if schema["type"] == "array" {
            let item = self.resolve(&schema["items"])?;
            (format!("[{}]", value_type(item)), item)
        } else if let Some(entry) = entry.into_iter().find(|entry| entry.is_object()) {
            let item = self.resolve(entry)?;
            (format!("{{{}}}", value_type(item)), item)
        } else {
            (value_type(schema).to_owned(), schema)
        })
    }
}

/// Nearly all booleans and sections are pointers in Talos; the corrections name the others.
pub(super) fn usual_flags(value_type: &str) -> Vec<String> {
    matches!(value_type, "bool" | "section").then(|| "optional".to_owned()).into_iter().collect()
}

fn value_type(schema: &Value) -> &'static str {
    let pattern = schema["pattern"].as_str().unwrap_or_default();
    match schema["type"].as_str().unwrap_or_default() {
        _ if schema["properties"].is_object() => "section",
        _ if schema["oneOf"][0]["type"] == "integer" => "ports",
        _ if schema["oneOf"].is_array() => "argument",
        "object" => "any",
        "integer" => "int",
        "boolean" => "bool",
        _ if pattern.contains("m|h") => "duration",
        _ if pattern.ends_with(r"/\d{1,3}$") => "cidr",
        _ if pattern.contains("://") => "url",
        _ => "text",
    }
}
