"""An S3 server on loopback, with dummy credentials."""

import uuid

import pytest


@pytest.fixture(scope="module")
def s3_options():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        yield {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": endpoint,
            "client_kwargs": {"region_name": "us-east-1"},
        }
        server.stop()


@pytest.fixture
def s3(s3_options):
    return pytest.importorskip("s3fs").S3FileSystem(**s3_options, use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.call_s3("create_bucket", Bucket=name)
    return f"s3://{name}"
