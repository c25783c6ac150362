# Install the active project, and the packages named as NAME[@VERSION], for use with no network.
ENV["JULIA_PKG_PRECOMPILE_AUTO"] = "0"
import Artifacts, Pkg

const IMAGE_TIME = 1_000_000_000

function spec(text)
    name, version... = split(text, "@")
    isempty(version) ? Pkg.PackageSpec(; name) : Pkg.PackageSpec(; name, version=String(version[1]))
end

isempty(ARGS) || Pkg.add(spec.(ARGS))
Pkg.instantiate()

# Lazy artifacts are downloaded on first use, which would be on a node with no network. A package
# with a selection hook has had those that its preferences choose; the others get all of theirs.
for package in values(Pkg.dependencies())
    listing = joinpath(package.source, "Artifacts.toml")
    if isfile(listing) && !isfile(joinpath(package.source, ".pkg", "select_artifacts.jl"))
        for name in keys(Artifacts.select_downloadable_artifacts(listing; include_lazy=true))
            Pkg.Artifacts.ensure_artifact_installed(name, listing)
        end
    end
end

# Before 1.11, compiled code is valid only while its sources keep their times.
depot = first(DEPOT_PATH)
mkpath(depot)
run(`find $depot -type f -exec touch -d @$IMAGE_TIME "{}" +`)
Pkg.precompile(; strict=true)

# Loading a package fetches what it chooses only then.
for name in keys(Pkg.project().dependencies)
    @eval import $(Symbol(name))
end
isdefined(Main, :CUDA) && CUDA.precompile_runtime()

for leftover in ("logs", "registries", "clones")
    rm(joinpath(depot, leftover); recursive=true, force=true)
end
