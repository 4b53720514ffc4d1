# Builds AMD's packaged driver with DKMS for one RHEL kernel. KMM on OpenShift gives DTK_AUTO and KERNEL_VERSION.
ARG DTK_AUTO
FROM ${DTK_AUTO} AS build
ARG KERNEL_VERSION
ARG DRIVERS_VERSION

# A kernel like 5.14.0-427.el9_4.x86_64 belongs to RHEL 9.4, and a version like el9-6.1.1 is AMD's release 6.1.1.
# The package's own scripts are skipped, since they would build for the kernel that runs this build.
RUN set -eu; \
    rhel=$(echo "$KERNEL_VERSION" | sed -n 's/.*\.el\([0-9]*\)_\([0-9]*\).*/\1.\2/p'); \
    [ -n "$rhel" ] || { echo "$KERNEL_VERSION is not a RHEL kernel; push a driversImage for it" >&2; exit 1; }; \
    printf '%s\n' '[amdgpu]' 'name=amdgpu' 'gpgcheck=1' 'gpgkey=https://repo.radeon.com/rocm/rocm.gpg.key' \
        "baseurl=https://repo.radeon.com/amdgpu/${DRIVERS_VERSION#el*-}/rhel/$rhel/main/x86_64/" > /etc/yum.repos.d/amdgpu.repo; \
    dnf install -y "https://dl.fedoraproject.org/pub/epel/epel-release-latest-${rhel%.*}.noarch.rpm"; \
    dnf install -y --setopt=tsflags=noscripts amdgpu-dkms amdgpu-dkms-firmware

# The driver needs some of the kernel's own modules. KMM finds those on the host, through the link.
RUN set -eu; \
    sources=$(basename /usr/src/amdgpu-*); \
    dkms install --force -m amdgpu -v "${sources#amdgpu-}" -k "$KERNEL_VERSION" --kernelsourcedir "/usr/src/kernels/$KERNEL_VERSION"; \
    modules=/lib/modules/$KERNEL_VERSION; \
    depmod "$KERNEL_VERSION"; \
    mkdir -p "/result/opt$modules" /result/firmwareDir/updates; \
    cp -r "$modules/extra" "$modules"/modules.* "/result/opt$modules"; \
    ln -s "$modules/kernel" "/result/opt$modules/kernel"; \
    cp -r /lib/firmware/updates/amdgpu /result/firmwareDir/updates

FROM registry.access.redhat.com/ubi9/ubi-minimal
RUN microdnf install -y kmod && microdnf clean all
COPY --from=build /result/ /
