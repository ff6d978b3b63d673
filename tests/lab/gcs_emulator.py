"""gcp-storage-emulator, whose downloads also name the object's generation, as Google's do.

TensorStore needs that to replace a file that it has read, as it may do with a manifest.
"""

import runpy

from gcp_storage_emulator.handlers import objects


def _download(request, response, storage, *rest, real=objects.download, **named):
    real(request, response, storage, *rest, **named)
    if response.status < 300:
        found = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
        response["x-goog-generation"] = found["generation"]


if __name__ == "__main__":
    objects.download = _download  # Before the server is imported, and makes its routes.
    runpy.run_module("gcp_storage_emulator", run_name="__main__")
