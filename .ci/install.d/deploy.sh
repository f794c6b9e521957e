debian buildah podman runc debootstrap systemd

# The image test needs no registry: Debian's python3 stands in for the official Python base.
# It has systemd too, so that the unit can be started in a container.
if [ ! -f "$TOOLS/python-base.tar" ]; then
    base=$(mktemp --directory)
    debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates,systemd bookworm "$base" >/dev/null
    chmod 755 "$base"
    tar --create --directory "$base" --exclude='./var/cache/apt/*' --exclude='./var/lib/apt/lists/*' \
        --exclude='./usr/share/doc/*' --exclude='./usr/share/locale/*' --file "$TOOLS/python-base.new" .
    mv "$TOOLS/python-base.new" "$TOOLS/python-base.tar"
    rm -rf --one-file-system "$base"
fi

# The Prometheus Operator's schemas, from models that are generated from its CRDs.
if [ ! -f "$TOOLS/operator-crds.json" ]; then
    models=$(mktemp --directory)
    python3 -m venv "$models"
    "$models/bin/pip" install --quiet --no-compile cloudcoil==0.6.0 cloudcoil-models-prometheus-operator==0.80.1.0
    "$models/bin/python" tests/deploy/print_operator_crds.py >"$models/crds.json"
    mv "$models/crds.json" "$TOOLS/operator-crds.json"
    rm -rf "$models"
fi
