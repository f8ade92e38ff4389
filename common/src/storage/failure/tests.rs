//! Pins the words of `object_store`'s errors, which an upgrade could change without notice.

use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};

use super::failure;
use crate::ErrorKind::{Invalid, NotFound, Unavailable};

/// An HTTP client that gives this answer to every request, and opens no connection.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    status: u16,
    body: String,
}

impl Answer {
    pub(crate) fn new(status: u16, body: &str) -> Self {
        Self { status, body: body.to_owned() }
    }
}

#[async_trait]
impl HttpService for Answer {
    async fn call(&self, _: HttpRequest) -> Result<HttpResponse, HttpError> {
        Ok(http::Response::builder().status(self.status).body(self.body.clone().into()).unwrap())
    }
}

impl HttpConnector for Answer {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Request {
    Get,
    List,
    Delete,
}

/// Returns the error that the real S3 client makes of an answer.
pub(crate) async fn s3_error(request: Request, status: u16, body: &str) -> object_store::Error {
    let store = AmazonS3Builder::new()
        .with_endpoint("http://127.0.0.1:9")
        .with_bucket_name("b")
        .with_access_key_id("id")
        .with_secret_access_key("secret")
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
        .with_http_connector(Answer::new(status, body))
        .build()
        .unwrap();
    match request {
        Request::Get => store.get(&"f".into()).await.unwrap_err(),
        Request::List => store.list(None).try_next().await.unwrap_err(),
        Request::Delete => store.delete(&"f".into()).await.unwrap_err(),
    }
}

fn xml(code: &str, message: &str) -> String {
    format!("<Error><Key>f</Key><Code>{code}</Code><Message>{message}</Message><Token>echoed</Token></Error>")
}

#[tokio::test]
async fn the_answers_of_s3_are_sorted_by_remedy() {
    let refused_file = format!("<DeleteResult>{}</DeleteResult>", xml("AccessDenied", "Access Denied"));
    for (request, status, body, kind, expected) in [
        (Request::Get, 404, String::new(), NotFound, "it does not exist"),
        (Request::List, 404, xml("NoSuchBucket", "No"), NotFound, "its bucket does not exist"),
        (Request::List, 401, String::new(), Invalid, "access was denied; check"),
        (Request::List, 403, String::new(), Invalid, "access was denied; check"),
        (Request::Get, 403, xml("AccessDenied", "no kms:Decrypt"), Invalid, "denied (no kms:Decrypt)"),
        (Request::Delete, 200, refused_file, Invalid, "access was denied"),
        (Request::Get, 400, xml("KMS.DisabledException", "Off"), Invalid, "the KMS key is enabled"),
        (Request::Get, 400, xml("ExpiredToken", "Old"), Invalid, "have expired"),
        (Request::Get, 301, String::new(), Invalid, "in another region"),
        (
            Request::List,
            400,
            xml("AuthorizationHeaderMalformed", "wrong; expecting &#39;eu-west-1&#39;"),
            Invalid,
            "region eu-west-1; set",
        ),
        (Request::Get, 403, xml("RequestTimeTooSkewed", "Late"), Invalid, "set its clock"),
        (Request::List, 200, "<html><p>Welcome</html>".to_owned(), Invalid, "not that of an object store"),
        (
            Request::Get,
            400,
            "<html>No</html>".to_owned(),
            Unavailable,
            "at http://127.0.0.1:9 answered 400 Bad Request; check",
        ),
        (Request::Get, 503, xml("SlowDown", "Wait"), Unavailable, "SlowDown: Wait"),
    ] {
        let error = failure("read", "s3://b/f", &s3_error(request, status, &body).await);
        let message = error.to_string();
        assert_eq!(error.kind(), kind, "{message}");
        assert!(message.contains(expected) && !message.contains("echoed"), "{message}");
    }
}
