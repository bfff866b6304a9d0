//! Carries jsonrpsee's calls over the pool.

use std::fmt::Debug;

use jsonrpsee::core::ClientError;
use jsonrpsee::core::client::{BatchResponse, ClientT};
use jsonrpsee::core::params::BatchRequestBuilder;
use jsonrpsee::core::traits::ToRpcParams;
use jsonrpsee::types::ErrorObject;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{CallOptions, Client, Error, InvalidRequest, OutcomeUnknown, Request};

/// Makes typed calls with a timeout and class of their own. See [`Client::with_options`].
#[derive(Clone, Copy)]
pub struct WithOptions<'a> {
    client: &'a Client,
    options: CallOptions<'a>,
}

impl Client {
    /// Gives the typed calls on `options`, as [`Client::call_with`] does for a [`Request`].
    pub fn with_options<'a>(&'a self, options: CallOptions<'a>) -> WithOptions<'a> {
        WithOptions { client: self, options }
    }
}

impl ClientT for WithOptions<'_> {
    async fn notification<P: ToRpcParams + Send>(
        &self,
        method: &str,
        params: P,
    ) -> Result<(), ClientError> {
        let request = Request::notification(method, for_spdk(params)?.as_deref())?;
        Ok(self.client.notify(&request, self.options).await.map_err(Error::from)?)
    }

    async fn request<R: DeserializeOwned, P: ToRpcParams + Send>(
        &self,
        method: &str,
        params: P,
    ) -> Result<R, ClientError> {
        let request = Request::new(method, for_spdk(params)?.as_deref())?;
        let reply = self.client.call_with(&request, self.options).await?;
        // A listing has megabytes, and other calls should not wait while it is decoded.
        if self.options.class.bulk
            && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread
        {
            return Ok(tokio::task::block_in_place(|| reply.result())?);
        }
        Ok(reply.result()?)
    }

    async fn batch_request<'a, R: DeserializeOwned + Debug + 'a>(
        &self,
        batch: BatchRequestBuilder<'a>,
    ) -> Result<BatchResponse<'a, R>, ClientError> {
        self.client.batch_request(batch).await
    }
}

impl ClientT for Client {
    async fn notification<P: ToRpcParams + Send>(
        &self,
        method: &str,
        params: P,
    ) -> Result<(), ClientError> {
        let options = CallOptions::within(self.config().timeout);
        self.with_options(options).notification(method, params).await
    }

    async fn request<R: DeserializeOwned, P: ToRpcParams + Send>(
        &self,
        method: &str,
        params: P,
    ) -> Result<R, ClientError> {
        let request = Request::new(method, for_spdk(params)?.as_deref())?;
        Ok(self.call(&request).await?.result()?)
    }

    async fn batch_request<'a, R: DeserializeOwned + Debug + 'a>(
        &self,
        _: BatchRequestBuilder<'a>,
    ) -> Result<BatchResponse<'a, R>, ClientError> {
        Err(InvalidRequest::Batch.into())
    }
}

/// Leaves out what SPDK rejects: null members, and parameters with no members at all.
fn for_spdk(params: impl ToRpcParams) -> serde_json::Result<Option<Box<RawValue>>> {
    let Some(params) = params.to_rpc_params()? else { return Ok(None) };
    let Ok(mut members) = serde_json::from_str::<Map<String, Value>>(params.get()) else {
        return Ok(Some(params));
    };
    members.retain(|_, value| !value.is_null());
    (!members.is_empty()).then(|| to_raw_value(&members)).transpose()
}

impl From<Error> for ClientError {
    fn from(error: Error) -> Self {
        match error {
            Error::Rejected(no) => Self::Call(ErrorObject::owned(no.code, no.message, None::<()>)),
            Error::OutcomeUnknown(OutcomeUnknown::UnexpectedResult(cause)) => {
                Self::ParseError(serde::de::Error::custom(cause))
            }
            other => Self::Transport(Box::new(other)),
        }
    }
}

impl From<InvalidRequest> for ClientError {
    fn from(error: InvalidRequest) -> Self {
        Self::Transport(Box::new(error))
    }
}
