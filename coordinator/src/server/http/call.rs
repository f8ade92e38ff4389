//! Reads the parameters of an API call, and writes its document or its error.

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{ConnectInfo, FromRequest, FromRequestParts, Path, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Map, Value, json};
use sinter_common::rpc::Peer;
use sinter_common::values::unknown_key;
use sinter_common::{Error, Result};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

pub(super) struct ApiError(pub(super) StatusCode, pub(super) String);

pub(super) type Reply<T> = Result<T, ApiError>;

pub(super) fn json_response(status: StatusCode, json: impl Into<Body>) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], json.into()).into_response()
}

/// Returns a body that the limits' layer has already read, and whose size it has checked.
pub(super) async fn buffered_body(body: Body) -> Result<Bytes> {
    to_bytes(body, usize::MAX).await.map_err(Error::internal)
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        json_response(self.0, json!({"error": self.1}).to_string())
    }
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        let (code, message) = match status.code() {
            Code::Unauthenticated => (
                StatusCode::UNAUTHORIZED,
                "the coordinator needs a token that it knows; send the header `Authorization: Bearer TOKEN`",
            ),
            Code::InvalidArgument => (StatusCode::BAD_REQUEST, status.message()),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, status.message()),
            Code::NotFound => (StatusCode::NOT_FOUND, status.message()),
            Code::FailedPrecondition => (StatusCode::CONFLICT, status.message()),
            _ => (StatusCode::SERVICE_UNAVAILABLE, status.message()),
        };
        Self(code, message.to_owned())
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Status::from(error).into()
    }
}

/// The parameters are a GET's query, or else the keys of the body.
pub(super) struct ApiCall {
    headers: HeaderMap,
    peer: Peer,
    /// The job or the worker that the path names, if it names one.
    pub(super) id: String,
    pub(super) parameters: Map<String, Value>,
}

impl<S: Send + Sync> FromRequest<S> for ApiCall {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let (mut parts, body) = request.into_parts();
        let id = Path::from_request_parts(&mut parts, state).await.map(|Path(id)| id).unwrap_or_default();
        let query = parts.uri.query().unwrap_or_default();
        let parameters = match buffered_body(body).await?.trim_ascii() {
            _ if parts.method == Method::GET => form_urlencoded::parse(query.as_bytes())
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            // `pause?table=t` would otherwise pause every table.
            _ if !query.is_empty() => {
                return Err(Error::usage("a POST takes no query; put it in the body").into());
            }
            [] => Map::new(),
            body => serde_json::from_slice(body)
                .map_err(|cause| Error::usage(format!("the body is not a JSON object: {cause}")))?,
        };
        let ConnectInfo(peer) =
            parts.extensions.get().cloned().ok_or_else(|| Error::internal("a call has no peer"))?;
        Ok(Self { headers: parts.headers, peer, id, parameters })
    }
}

impl ApiCall {
    /// Refuses any parameter but these.
    pub(super) fn check_keys(&self, names: &[&str]) -> Result<()> {
        match self.parameters.keys().find(|key| !names.contains(&&key[..])) {
            Some(key) if names.is_empty() => {
                Err(Error::usage(format!("unknown key `{key}`; this call takes none")))
            }
            Some(key) => Err(unknown_key(key, names)),
            None => Ok(()),
        }
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<String>> {
        self.parameters.get(name).map(|value| text(name, value)).transpose()
    }

    pub(super) fn parse<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.get(name)?
            .map(|text| parse(&text).map_err(|error| error.context(format!("`{name}`"))))
            .transpose()
    }

    pub(super) fn require(&self, name: &str) -> Result<String> {
        self.get(name)?.ok_or_else(|| Error::usage(format!("`{name}` is missing; add it")))
    }

    /// Wraps a message in a gRPC request with this caller's headers and address.
    pub(super) fn to_grpc<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        *request.metadata_mut() = MetadataMap::from_headers(self.headers.clone());
        request.extensions_mut().insert(self.peer.clone());
        request
    }
}

/// Returns a value as it would be typed after a flag.
pub(super) fn text(key: &str, value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Array(items) => {
            Ok(items.iter().map(|item| text(key, item)).collect::<Result<Vec<_>>>()?.join(","))
        }
        _ => Err(Error::usage(format!("`{key}` must be a string, a number, a list, or true or false"))),
    }
}
