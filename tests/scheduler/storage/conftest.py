from tests.scheduler.storage.link import link, running_link  # noqa: F401
from tests.scheduler.storage.s3 import bucket, s3, s3_options  # noqa: F401
