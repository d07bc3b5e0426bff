"""Folders in Azure Blob Storage. This is the only module that uses adlfs's private interface."""

from collections.abc import Mapping

from adlfs import AzureBlobFileSystem
from azure.core import MatchConditions
from azure.core.exceptions import ResourceModifiedError, ResourceNotFoundError
from fsspec.asyn import sync

from connectors.folders.folder import BLOCK_BYTES, Backend, Upload


class _Blobs(AzureBlobFileSystem):  # type: ignore[misc]
    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """adlfs would read a path as a URL, and so take a#b for a."""
        return path.lstrip("/")


class AzureBackend(Backend):
    """A storage account. A path is a container's name and then a blob's."""

    def __init__(self, options: Mapping[str, str]) -> None:
        super().__init__(_Blobs(**options, skip_instance_cache=True, use_listings_cache=False))

    def upload(self, path: str, partial: str, *, replaces: bool) -> Upload:
        def discard() -> None:
            # Otherwise it would be closed when it is collected.
            file.closed = True
            file.discard()

        # A blob's blocks count only when it is closed.
        file = self.fs.open(path, "wb" if replaces else "xb", block_size=2 * BLOCK_BYTES)
        return Upload(file.write, file.close, discard)

    def delete_if_match(self, path: str, etag: str) -> bool:
        async def delete() -> None:
            container, _, name = path.partition("/")
            async with self.fs.service_client.get_container_client(container) as client:
                await client.delete_blob(name, etag=etag, match_condition=MatchConditions.IfNotModified)

        try:
            sync(self.fs.loop, delete)
        except (ResourceModifiedError, ResourceNotFoundError):
            return False
        return True
