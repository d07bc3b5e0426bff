"""From a connection to its folder, and each store's way to publish a file whole."""

import errno
import os
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

import fsspec

from connectors.connection import Connection
from connectors.errors import LakehouseError, first_line, how_to_install, keep_secret
from connectors.folders.folder import Backend, Folder, Upload, place_on_s3, upload_by_rename
from connectors.object_store.local import flush, make_folder
from connectors.object_store.properties import file_properties


def local_folder(path: str | Path) -> Folder:
    return Folder(_Disk(fsspec.filesystem("file")), str(path), str(path), os.path.realpath(path))


def open_folder(name: str, connection: Connection) -> Folder:
    if connection.scheme == "file":
        root = connection.url.partition("://")[2]
        if not os.path.isdir(root) and "write" not in connection.allow:
            raise LakehouseError(f"connections.{name} names {root}, which is not a folder.", "Correct it, or mount it.")
        return local_folder(root)
    try:
        # A folder's name may have ? or # in it.
        url = urlsplit(connection.url.replace("?", "%3F").replace("#", "%23"))
        keep_secret(unquote(url.password or ""))
        if not url.hostname or (url.port, "@" in url.path) == (None, True):
            raise ValueError("it has no host, or a password that is not percent-encoded")
        return _OPENERS[connection.scheme](url, unquote(url.path).strip("/"), connection.options)
    except ModuleNotFoundError as error:
        extra = "smb" if connection.scheme == "smb" else "azure"
        raise LakehouseError(
            f"connections.{name} needs the {extra} extra: {error.name} is not installed.", how_to_install(extra)
        ) from None
    except LakehouseError:
        raise
    except Exception as error:
        # A port that cannot be read may be the head of a password.
        reason = "its URL cannot be read" if "Port" in str(error) else first_line(error)
        raise LakehouseError(f"Cannot connect to {name}: {reason}", f"Check connections.{name}.") from None


class _Disk(Backend):
    def upload(self, path: str, partial: str, *, replaces: bool) -> Upload:
        def finish() -> None:
            flush(Path(partial))
            if replaces:
                os.replace(partial, path)
            else:
                _rename_if_absent(partial, path)
            flush(Path(path).parent)

        make_folder(Path(path).parent)
        # It may be a second name of a file that was published.
        Path(partial).unlink(missing_ok=True)
        return upload_by_rename(open(partial, "xb"), finish, Path(partial).unlink)

    def is_link(self, path: str) -> bool:
        return os.path.islink(path)


def _rename_if_absent(partial: str, path: str) -> None:
    try:
        os.link(partial, path)
        os.unlink(partial)
    except OSError as error:
        # FAT, and some shares when they are mounted, have no hard links.
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP):
            raise
        if os.path.lexists(path):
            raise FileExistsError(path) from None
        os.rename(partial, path)


class _Hadoop(Backend):
    def upload(self, path: str, partial: str, *, replaces: bool) -> Upload:
        def finish() -> None:
            if self.fs.exists(path):
                if not replaces:
                    raise FileExistsError(path)
                self.fs.rm_file(path)
            self.fs.mv(partial, path)

        self.fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return upload_by_rename(self.fs.open(partial, "wb"), finish, lambda: self.fs.rm_file(partial))


def _s3(url: SplitResult, path: str, options: dict[str, str]) -> Folder:
    from connectors.folders.s3 import S3Backend

    root, properties = f"{url.netloc}/{path}".rstrip("/"), file_properties(options)
    place = place_on_s3(properties.get("s3.endpoint", ""), root)
    return Folder(S3Backend(url.netloc, properties), root, f"s3://{root}", place)


def _azure(url: SplitResult, path: str, options: dict[str, str]) -> Folder:
    from connectors.folders.azure import AzureBackend

    container = url.username or str(url.hostname)
    account = {"account_name": str(url.hostname).partition(".")[0]} if url.username else {}
    backend, root = AzureBackend(account | options), f"{container}/{path}".rstrip("/")
    return Folder(backend, root, f"az://{root}", f"az://{backend.fs.service_client.account_name}/{root}")


def _smb(url: SplitResult, path: str, options: dict[str, str]) -> Folder:
    from connectors.folders.smb import SmbBackend, SmbFiles

    port = url.port or 445
    user = {"username": unquote(url.username or "") or None, "password": unquote(url.password or "") or None}
    fs = SmbFiles(url.hostname, port, **user | options, share_access="r", skip_instance_cache=True)
    shown = f"smb://{url.hostname}{f':{url.port}' if url.port else ''}/{path}"
    return Folder(SmbBackend(fs), f"/{path}", shown, f"smb://{url.hostname}:{port}/{path}".casefold())


def _hdfs(url: SplitResult, path: str, options: dict[str, str]) -> Folder:
    fs = fsspec.filesystem("hdfs", host=url.hostname, port=url.port or 0, user=url.username, **options)
    shown = f"hdfs://{url.hostname}/{path}".rstrip("/")
    return Folder(_Hadoop(fs), f"/{path}".rstrip("/"), shown, shown)


_OPENERS = {"s3": _s3, "az": _azure, "abfs": _azure, "abfss": _azure, "smb": _smb, "hdfs": _hdfs}
