# Builds one package from a tree that `packaging/build` has staged. That script also defines the macros used here.
%global debug_package %{nil}
%global _build_id_links none
%global __os_install_post %{nil}

Name: %{pkg}
Version: %{pkg_version}
Release: %{pkg_release}
Summary: %{pkg_summary}
License: LicenseRef-cfleet
Group: Applications/System
Packager: %{pkg_maintainer}
Requires: ca-certificates
%{?pkg_requires:Requires: %{pkg_requires}}
%{?pkg_config:Requires(post): coreutils, systemd}

%description
%{pkg_description}

%install
cp -a %{stage}/. %{buildroot}

%if 0%{?pkg_config:1}
%post
systemd-sysusers %{name}.conf
chgrp %{name} %{pkg_config}
chmod 0640 %{pkg_config}

%preun
if [ "$1" = 0 ]; then systemctl --quiet disable --now %{pkg_units} || :; fi

%postun
if [ -d /run/systemd/system ]; then systemctl daemon-reload || :; fi

# Only a running service is restarted. The containers belong to Docker, so they keep running.
%posttrans
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart %{pkg_units} || :
fi
%endif

%files
/usr/bin/%{name}
/usr/share/bash-completion/completions/%{name}
/usr/share/fish/vendor_completions.d/%{name}.fish
/usr/share/zsh/site-functions/_%{name}
%doc /usr/share/man/man1/*
%doc /usr/share/doc/%{name}
%if 0%{?pkg_config:1}
%dir /etc/cfleet
%config(noreplace) %verify(not group mode) %{pkg_config}
/usr/lib/systemd/system/%{name}*.service
/usr/lib/sysusers.d/%{name}.conf
%endif

%changelog
* %{pkg_date} %{pkg_maintainer} - %{version}-%{release}
- Built from cfleet %{version}.
