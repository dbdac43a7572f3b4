#!/usr/bin/perl
# Runs make, after invalidating every file from the host that make has a rule for. Sub-makes also run this script.
use strict;
my $from_host = 946684800;  # the modification time that local-source.sh gave them
my ($make) = grep { -x } map { "$_/make" } grep { $_ ne '/hpcbuild/launch' } split /:/, $ENV{PATH};
my $listing = "/hpcbuild/launch/targets.$$";

# Make expands the shell's flags for each recipe, which lists its target. No recipe runs, not even a recursive one.
my @dry_run = (
  qw(--always-make --dry-run --keep-going --debug=basic), '--eval=%: override SHELL = true',
  "--eval=%: override .SHELLFLAGS = \$(file >>$listing,\$(words \$^) \$(abspath \$@))-nc",
);
my %skipped;
while (1) {
  local $ENV{LC_ALL} = 'C';
  open my $pipe, '-|', 'sh', '-c', '"$@" </dev/null 2>&1', 'sh', $make, @dry_run, map("-o$_", keys %skipped), @ARGV;
  my $output = join '', <$pipe>;
  # A recipe that calls $(error) ends the dry run early, so it is repeated without that target.
  my ($last) = $output =~ /.*Must remake target [`'](.*?)'\.$/ms;
  last if $output !~ /\*\*\* .*  Stop\.$/m || !defined $last || $skipped{$last}++;
}

open my $targets, '<', $listing;
my %has_prerequisites = map { /^(\d+) (\/hpcbuild\/src\/.*)/ ? ($2 => $1) : () } <$targets>;
unlink $listing;
my @stale = grep { (lstat)[9] == $from_host } sort keys %has_prerequisites;
# Binaries are removed, since ar would keep an archive's old members. Text is only backdated, since its recipe may
# update it in place. Text with no prerequisites, such as a config.h that is copied if it is missing, is the user's.
my @removed = grep { -l || -f && -B } @stale;
unlink @removed;
my @backdated = grep { -e && $has_prerequisites{$_} } @stale;
utime $from_host - 1, $from_host - 1, @backdated;
open my $log, '>>', $ENV{HPCBUILD_LOG} // '/dev/stderr';
print $log 'hpcbuild: rebuilding ', s{^/hpcbuild/src/[^/]+/}{}r, "\n" for @removed, @backdated;
close $log;
exec { $make } 'make', @ARGV;
