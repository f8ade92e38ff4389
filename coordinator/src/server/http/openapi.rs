//! Describes the JSON API as an OpenAPI 3.1 document.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use sinter_common::options::Command;

use super::operations::{self, Input, NAME, Operation, Parameter};
use super::{PREFIX, job_request};

const ERRORS: [(&str, &str); 8] = [
    ("400", "The request is wrong."),
    ("401", "The call needs a token that the coordinator knows."),
    ("403", "The token's role does not allow the call, or the API is closed to this caller."),
    ("404", "There is no such job, table or worker."),
    ("409", "The call is refused as things stand, as for a table outside [allow]."),
    ("413", "The body is over 1 MiB."),
    ("415", "The header Content-Type: application/json is missing."),
    ("503", "No leader answered, or the call met a limit. Try again."),
];

fn content(schema: impl Into<Value>) -> Value {
    json!({"application/json": {"schema": schema.into()}})
}

fn object(parameters: impl IntoIterator<Item = Parameter>) -> Value {
    let parameters = Vec::from_iter(parameters);
    let value = |own: &Parameter| {
        (own.name.to_owned(), json!({"$ref": "#/components/schemas/Value", "description": own.help}))
    };
    json!({
        "type": "object",
        "properties": Map::from_iter(parameters.iter().map(value)),
        "required": Vec::from_iter(parameters.iter().filter(|own| own.is_required).map(|own| own.name)),
        "additionalProperties": false,
    })
}

fn request_name(command: Command) -> String {
    let words = command.name().split('-').map(|word| word[..1].to_uppercase() + &word[1..]);
    String::from_iter(words) + "Request"
}

fn command_request(command: Command) -> Value {
    let flags = job_request::flags(command).map(|flag| Parameter {
        name: flag.name,
        help: flag.help,
        is_required: false,
    });
    let stage = Parameter { name: "stage", help: "", is_required: command != Command::Compact };
    let mut schema = object([stage].into_iter().chain(NAME.iter().copied()).chain(flags));
    schema["properties"]["stage"] = json!({"const": command.name()});
    schema
}

fn describe(operation: &Operation, generator: &mut SchemaGenerator) -> (&'static str, Value) {
    let mut responses =
        json!({"200": {"description": "The answer.", "content": content((operation.answer)(generator))}});
    for (status, _) in ERRORS {
        responses[status] = json!({"$ref": format!("#/components/responses/{status}")});
    }
    let mut parameters = Vec::from_iter(operation.path.contains("{id}").then(|| {
        json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}})
    }));
    let (method, body) = match operation.input {
        Input::Get(query) => {
            parameters.extend(query.iter().map(|own| {
                json!({"name": own.name, "in": "query", "description": own.help, "required": own.is_required, "schema": {"type": "string"}})
            }));
            ("get", None)
        }
        Input::Post(keys) => ("post", Some(object(keys.iter().copied()))),
        Input::PostCommand { is_bulk } => {
            let commands = Command::all().filter(|own| is_bulk || *own != Command::Maintain);
            let requests =
                commands.map(|own| json!({"$ref": format!("#/components/schemas/{}", request_name(own))}));
            ("post", Some(json!({"oneOf": Vec::from_iter(requests)})))
        }
    };
    let mut described =
        json!({"operationId": operation.name, "summary": operation.summary, "parameters": parameters});
    if let Some(schema) = body {
        // A generated client sends the JSON content type, which every POST needs, only with a body.
        described["requestBody"] = json!({"required": true, "content": content(schema)});
    }
    described["responses"] = responses;
    (method, described)
}

pub fn openapi() -> Value {
    let mut settings = SchemaSettings::draft2020_12().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    let (mut generator, mut paths) = (settings.into_generator(), json!({}));
    for operation in operations::all() {
        let (method, described) = describe(&operation, &mut generator);
        paths[operation.path][method] = described;
    }
    let mut schemas = generator.take_definitions(true);
    schemas.extend(Command::all().map(|command| (request_name(command), command_request(command))));
    let value = "A value as it would be typed after the flag. A switch is true or false, and a list's items are joined by commas.";
    schemas.insert(
        "Value".to_owned(),
        json!({"type": ["string", "number", "boolean", "array"], "description": value}),
    );
    let error = json!({"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]});
    schemas.insert("Error".to_owned(), error);
    let response = |(status, description): (&str, &str)| {
        (
            status.to_owned(),
            json!({"description": description, "content": content(json!({"$ref": "#/components/schemas/Error"}))}),
        )
    };
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Sinter", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": PREFIX}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": Map::from_iter(ERRORS.map(response)),
            "schemas": schemas,
        },
    })
}
